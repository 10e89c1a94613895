"""Datasets: their rows, where they come from, and how they are labelled and split."""
