"""A tape, and the rules that make one from a timeline."""
