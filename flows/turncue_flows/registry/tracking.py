"""A run's settings, curves and metrics in MLflow."""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turncue_flows.registry import MODEL_NAME, connect
from turncue_flows.storage.records import CURVE
from turncue_flows.storage.workdir import Workdir

_CURVE_POINTS = 400
_BATCH = 100  # MLflow's limit for parameters


@dataclass
class Curve:
    """The file in which a training stage notes every step, and how much of it has been read."""

    stage: str
    folder: Path
    offset: int = 0

    def new_points(self) -> list[dict[str, Any]]:
        if not (self.folder / CURVE).exists():
            return []
        with (self.folder / CURVE).open("rb") as file:
            file.seek(self.offset)
            lines = [line for line in file if line.endswith(b"\n")]
        self.offset += sum(map(len, lines))
        return [json.loads(line) for line in lines]


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


class Tracker:
    """One MLflow run per recipe and dataset, so that a resumed run carries on with the same curves."""

    def __init__(self, workdir: Workdir, identity: str, name: str, settings: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        self.client = connect(workdir, create=True)
        if experiment := self.client.get_experiment_by_name(MODEL_NAME):
            experiment_id = experiment.experiment_id
        else:
            # A tracking server decides for itself where artifacts go.
            is_server = self.client.tracking_uri.startswith(("http", "databricks"))
            experiment_id = self.client.create_experiment(MODEL_NAME, None if is_server else workdir.artifacts.as_uri())
        found = self.client.search_runs([experiment_id], f"tags.identity = '{identity}'", max_results=1)
        run = found[0] if found else self.client.create_run(experiment_id, tags={"identity": identity}, run_name=name)
        self.run_id: str = run.info.run_id
        self._last_step: dict[str, int] = {}
        self.client.update_run(self.run_id, "RUNNING")
        params = [Param(key, str(value)[:6000]) for key, value in flattened(settings) if key not in run.data.params]
        for first in range(0, len(params), _BATCH):
            self.client.log_batch(self.run_id, params=params[first : first + _BATCH])

    def follow(self, curve: Curve) -> list[dict[str, Any]]:
        """Logs what `curve` has gained, thinned out and without repeats, and returns all of it."""
        if curve.stage not in self._last_step:
            history = self.client.get_metric_history(self.run_id, f"{curve.stage}/loss")
            self._last_step[curve.stage] = max((metric.step for metric in history), default=0)
        start, last_step, values = curve.offset, self._last_step[curve.stage], []
        points = curve.new_points()
        for point in points:
            due = min(point["steps"], last_step + max(1, point["steps"] // _CURVE_POINTS))
            if point["step"] > last_step and (point["step"] >= due or "dev_loss" in point):
                last_step = point["step"]
                values += [(f"{curve.stage}/{key}", point[key], last_step) for key in point.keys() - {"step", "steps"}]
        # Points that MLflow did not take are read again.
        end, curve.offset = curve.offset, start
        self._log(values)
        curve.offset, self._last_step[curve.stage] = end, last_step
        return points

    def log_metrics(self, metrics: Mapping[str, Any]) -> None:
        self._log([(name, value, 0) for name, value in flattened(metrics) if isinstance(value, int | float)])

    def finish(self, status: str) -> None:
        self.client.set_terminated(self.run_id, status)

    def _log(self, values: list[tuple[str, float, int]]) -> None:
        from mlflow.entities import Metric

        metrics = [Metric(name, value, int(time.time() * 1000), step) for name, value, step in values]
        for first in range(0, len(metrics), _BATCH):
            self.client.log_batch(self.run_id, metrics=metrics[first : first + _BATCH])
