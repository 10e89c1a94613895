"""Fills in what rows do not say."""
