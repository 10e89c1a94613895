"""From a registered challenger to the champion, and back. All of its state is in MLflow."""
