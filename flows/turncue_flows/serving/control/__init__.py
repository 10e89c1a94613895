"""The process that follows the registry, and tells a server's replicas what to run."""
