locals {
  # What each of the chart's service accounts may do in the bucket. The server cannot read back what it captures.
  bucket_rights = {
    serving = [{ actions = ["s3:PutObject", "s3:DeleteObject"], prefix = "calls/" }]
    mlflow  = [{ actions = local.read_write, prefix = "mlflow/" }]
    training = [
      { actions = ["s3:GetObject"], prefix = "" },
      { actions = local.read_write, prefix = "work/" },
      { actions = ["s3:PutObject", "s3:AbortMultipartUpload"], prefix = "files/" },
    ]
  }
  read_write = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
  accounts = merge({ for part in keys(local.bucket_rights) : part => [var.name, "${var.name}-${part}"] }, {
    volumes    = ["kube-system", "ebs-csi-controller-sa"]
    autoscaler = ["kube-system", "cluster-autoscaler"]
  })
  trusted = merge(
    { cluster = "eks.amazonaws.com", node = "ec2.amazonaws.com" },
    { for role in keys(local.accounts) : role => "pods.eks.amazonaws.com" },
  )
}

resource "aws_iam_role" "of" {
  for_each = local.trusted
  name     = "${var.name}-${each.key}"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Principal = { Service = each.value }, Action = ["sts:AssumeRole", "sts:TagSession"] }]
  })
}

resource "aws_iam_role_policy_attachment" "managed" {
  for_each = {
    AmazonEKSClusterPolicy                  = "cluster"
    AmazonEKSWorkerNodePolicy               = "node"
    AmazonEKS_CNI_Policy                    = "node"
    AmazonEC2ContainerRegistryPullOnly      = "node"
    "service-role/AmazonEBSCSIDriverPolicy" = "volumes"
  }
  role       = aws_iam_role.of[each.value].name
  policy_arn = "arn:aws:iam::aws:policy/${each.key}"
}

resource "aws_iam_role_policy" "bucket" {
  for_each = local.bucket_rights
  role     = aws_iam_role.of[each.key].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [{ Effect = "Allow", Action = ["s3:ListBucket"], Resource = aws_s3_bucket.this.arn }],
      [for right in each.value : { Effect = "Allow", Action = right.actions, Resource = "${aws_s3_bucket.this.arn}/${right.prefix}*" }],
    )
  })
}

resource "aws_iam_role_policy" "autoscaler" {
  role = aws_iam_role.of["autoscaler"].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect   = "Allow"
        Action   = ["autoscaling:Describe*", "ec2:Describe*", "ec2:GetInstanceTypesFromInstanceRequirements", "eks:DescribeNodegroup"]
        Resource = "*"
      },
      {
        Effect    = "Allow"
        Action    = ["autoscaling:SetDesiredCapacity", "autoscaling:TerminateInstanceInAutoScalingGroup"]
        Resource  = "*"
        Condition = { StringEquals = { "aws:ResourceTag/k8s.io/cluster-autoscaler/${var.name}" = "owned" } }
      },
    ]
  })
}

resource "aws_eks_pod_identity_association" "of" {
  for_each        = local.accounts
  cluster_name    = aws_eks_cluster.this.name
  namespace       = each.value[0]
  service_account = each.value[1]
  role_arn        = aws_iam_role.of[each.key].arn
}
