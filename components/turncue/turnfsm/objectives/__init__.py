"""What the encoder, stage one and stage two are trained towards."""
