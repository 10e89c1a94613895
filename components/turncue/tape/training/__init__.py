"""A tape model's rows and loss."""
