"""Scoring a detector on labelled turns."""
