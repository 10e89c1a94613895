"""Training scenes, their augmentations and their targets."""
