"""A run: its stages in order, and the cache that skips the unchanged ones."""
