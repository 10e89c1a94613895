"""Synthetic turns: what to say, and voices to say it."""
