"""Whether a challenger may replace the champion: on a test set, and then on live calls."""
