terraform {
  required_version = ">= 1.11"
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.46" }
  }
}

provider "aws" {
  region = var.region
  default_tags {
    tags = { project = var.name }
  }
}

output "kubeconfig" {
  value = "aws eks update-kubeconfig --region ${var.region} --name ${aws_eks_cluster.this.name}"
}

output "database" {
  description = "For the chart's database secret, with the password filled in."
  value       = "postgresql://${aws_db_instance.mlflow.username}:PASSWORD@${aws_db_instance.mlflow.endpoint}/mlflow?sslmode=require"
}

output "helm_values" {
  value = yamlencode({
    storage  = { uri = "s3://${aws_s3_bucket.this.bucket}", env = { AWS_REGION = var.region, AWS_DEFAULT_REGION = var.region } }
    serving  = { workers = { nodeSelector = { "turncue/pool" = "serving" } } }
    training = { workers = { nodeSelector = { "turncue/pool" = "training" } } }
  })
}
