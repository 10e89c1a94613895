"""Captured calls: finding one among many, and replaying it."""
