"""Figures from traces, with their intervals."""
