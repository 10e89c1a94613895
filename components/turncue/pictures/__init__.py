"""Results for the eye: a plot of a recording, labels for audio editors, and the evaluation report."""
