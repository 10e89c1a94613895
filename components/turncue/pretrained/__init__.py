"""Others' pretrained models, and the features that they hear."""
