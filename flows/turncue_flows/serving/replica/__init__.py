"""The process that holds sockets and runs models."""
