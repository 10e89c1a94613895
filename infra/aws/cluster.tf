resource "aws_eks_cluster" "this" {
  name     = var.name
  version  = var.kubernetes_version
  role_arn = aws_iam_role.of["cluster"].arn
  access_config {
    authentication_mode                         = "API"
    bootstrap_cluster_creator_admin_permissions = true
  }
  vpc_config {
    subnet_ids              = var.subnet_ids
    endpoint_private_access = true
    endpoint_public_access  = length(var.admin_cidrs) > 0
    public_access_cidrs     = length(var.admin_cidrs) > 0 ? var.admin_cidrs : null
  }
  depends_on = [aws_iam_role_policy_attachment.managed]
}

resource "aws_launch_template" "node" {
  name_prefix = "${var.name}-"
  block_device_mappings {
    device_name = "/dev/xvda"
    ebs {
      volume_size = var.node_disk_gib
      volume_type = "gp3"
      encrypted   = true
    }
  }
  # One hop keeps pods from borrowing the node's role.
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }
}

resource "aws_eks_node_group" "pool" {
  for_each        = var.pools
  cluster_name    = aws_eks_cluster.this.name
  node_group_name = each.key
  node_role_arn   = aws_iam_role.of["node"].arn
  subnet_ids      = var.subnet_ids
  instance_types  = [each.value.instance]
  ami_type        = each.value.gpu ? "AL2023_x86_64_NVIDIA" : "AL2023_x86_64_STANDARD"
  labels          = { "turncue/pool" = each.value.gpu ? "training" : each.key }
  # Cluster Autoscaler takes an empty pool to have no disk, and training pods ask for some. The kubelet keeps a share.
  tags = { "k8s.io/cluster-autoscaler/node-template/resources/ephemeral-storage" = "${floor(0.85 * var.node_disk_gib)}Gi" }
  launch_template {
    id      = aws_launch_template.node.id
    version = aws_launch_template.node.latest_version
  }
  scaling_config {
    min_size     = each.value.min
    desired_size = each.value.min
    max_size     = each.value.max
  }
  dynamic "taint" {
    for_each = each.value.gpu ? [1] : []
    content {
      key    = "nvidia.com/gpu"
      effect = "NO_SCHEDULE"
    }
  }
  lifecycle {
    ignore_changes = [scaling_config[0].desired_size] # Cluster Autoscaler sets it
  }
}

resource "aws_eks_addon" "this" {
  for_each = {
    # Without this switch, EKS accepts network policies and enforces none.
    vpc-cni                = jsonencode({ enableNetworkPolicy = "true" })
    eks-pod-identity-agent = null
    aws-ebs-csi-driver     = jsonencode({ defaultStorageClass = { enabled = true } })
  }
  cluster_name                = aws_eks_cluster.this.name
  addon_name                  = each.key
  configuration_values        = each.value
  resolve_conflicts_on_create = "OVERWRITE"
  depends_on                  = [aws_eks_node_group.pool, aws_eks_pod_identity_association.of]
}
