"""A live conversation with a tape model."""
