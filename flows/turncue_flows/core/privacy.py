"""Keeps the libraries under turncue from reporting usage. Call before any of them is imported."""

import os

_NO_REPORTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "DVC_NO_ANALYTICS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def stop_usage_reports() -> None:
    for name, value in _NO_REPORTS.items():
        os.environ.setdefault(name, value)
