"""What every part shares: the clock, settings, errors, devices and the states of a turn."""
