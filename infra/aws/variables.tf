variable "name" {
  description = "Of the cluster, of the Helm release, and of its namespace."
  type        = string
  default     = "turncue"
}

variable "region" {
  type = string
}

variable "subnet_ids" {
  description = "Private subnets of one VPC, with a route to the internet."
  type        = list(string)
  validation {
    condition     = length(var.subnet_ids) >= 2
    error_message = "EKS and RDS each need subnets in two zones."
  }
}

variable "admin_cidrs" {
  description = "Who may reach the Kubernetes API from outside the VPC. By default nobody."
  type        = list(string)
  default     = []
}

variable "database_password" {
  description = "It is never written to the state."
  type        = string
  sensitive   = true
  ephemeral   = true
}

variable "kubernetes_version" {
  type    = string
  default = "1.34"
}

variable "node_disk_gib" {
  description = "Of every node. Pods can ask for 85 % of it, so the papers' recipes need 400."
  type        = number
  default     = 200
}

variable "pools" {
  type = map(object({ instance = string, min = number, max = number, gpu = optional(bool, false) }))
  default = {
    system   = { instance = "m7a.xlarge", min = 2, max = 4 }
    serving  = { instance = "c7a.2xlarge", min = 2, max = 8 }
    training = { instance = "m7a.2xlarge", min = 0, max = 4 }
    gpu      = { instance = "g6.2xlarge", min = 0, max = 2, gpu = true }
  }
}
