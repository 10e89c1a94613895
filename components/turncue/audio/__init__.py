"""Decoding, resampling and degrading audio."""
