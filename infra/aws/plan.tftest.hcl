# Plans against the provider's real schema, with no account.
mock_provider "aws" {
  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::000000000000:role/turncue" }
  }
  mock_resource "aws_launch_template" {
    defaults = { id = "lt-0", latest_version = 1 }
  }
}

variables {
  region            = "eu-west-1"
  subnet_ids        = ["subnet-a", "subnet-b"]
  database_password = "not-a-password"
}

run "private_by_default" {
  command = plan
  assert {
    condition     = !aws_eks_cluster.this.vpc_config[0].endpoint_public_access && !aws_db_instance.mlflow.publicly_accessible
    error_message = "Nothing may face the internet unless admin_cidrs asks for it."
  }
  assert {
    condition     = aws_eks_pod_identity_association.of["serving"].service_account == "turncue-serving"
    error_message = "The role must go to the chart's account."
  }
  assert {
    condition     = !strcontains(aws_iam_role_policy.bucket["serving"].policy, "GetObject")
    error_message = "The server must not read calls."
  }
}

run "empty_pools_can_grow" {
  command = plan
  assert {
    condition = alltrue([
      for pool in aws_eks_node_group.pool : pool.tags["k8s.io/cluster-autoscaler/node-template/resources/ephemeral-storage"] == "170Gi"
    ])
    error_message = "Cluster Autoscaler must know a pool's disk before it has a node."
  }
}
