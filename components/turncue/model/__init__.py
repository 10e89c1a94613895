"""The TurnFSM network, in torch."""
