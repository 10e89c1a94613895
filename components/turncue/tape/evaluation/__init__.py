"""Scoring a tape model."""
