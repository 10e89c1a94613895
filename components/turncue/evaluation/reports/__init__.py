"""Results for a person: the report, plots, and labels for audio editors."""
