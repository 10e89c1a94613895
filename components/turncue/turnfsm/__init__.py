"""TurnFSM, the streaming detector."""
