apiVersion: v2
name: turncue
description: The turn detector on Ray Serve, its retraining, and MLflow
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"  # for mismatchLabelKeys
