"""Live detection: engines, the state machine and the `Detector`."""
