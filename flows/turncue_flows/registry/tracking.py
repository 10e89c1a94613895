"""A run's settings, datasets, curves and metrics in MLflow.

MLflow puts metrics of one name in one column and one chart, so a name says all that makes its values comparable.
"""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from turncue_flows.registry import MODEL_NAME, connect
from turncue_flows.storage.workdir import Workdir

_CURVE_POINTS = 400
_BATCH = 100  # MLflow's limit for parameters
_NAME = r"\w[\w :/-]*(\.\w+)*"
_CONTEXTS = {"train": "training", "dev": "validation", "test": "testing"}


def curve_name(kind: str, stage: str) -> str:
    """Each stage of each kind of model has a loss of its own."""
    return f"{kind}/{stage}"


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        # A table by patterns stays one value, since their `*` cannot be in a name in MLflow.
        if isinstance(value, Mapping) and value and all(re.fullmatch(_NAME, str(key)) for key in value):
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
        self.experiment_id: str = experiment_id
        self._logged_steps: dict[str, set[int]] = {}
        self.client.update_run(self.run_id, "RUNNING")
        params = [Param(key, str(value)[:6000]) for key, value in flattened(settings) if key not in run.data.params]
        for first in range(0, len(params), _BATCH):
            self.client.log_batch(self.run_id, params=params[first : first + _BATCH])

    def log_dataset(self, source: Mapping[str, str], rows: Mapping[str, int]) -> None:
        """Each split as an input of the run. `source` has the tags that name a dataset, and `rows` the sizes."""
        from mlflow.entities import Dataset, DatasetInput, InputTag

        from turncue_flows.registry.dataset_source import TurncueDatasetSource

        place, inputs = TurncueDatasetSource.from_dict(dict(source)), []
        for split in filter(rows.get, _CONTEXTS):
            profile = json.dumps({"num_rows": rows[split]})
            dataset = Dataset(split, place.data_hash, place._get_source_type(), place.to_json(), profile=profile)
            inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", _CONTEXTS[split])]))
        self.client.log_inputs(self.run_id, inputs)

    def log_curve(self, name: str, points: Iterable[Mapping[str, Any]]) -> None:
        """Thinned out, and without the steps that the run has already."""
        if name not in self._logged_steps:
            self._logged_steps[name] = {old.step for old in self.client.get_metric_history(self.run_id, f"{name}/loss")}
        logged = self._logged_steps[name]
        new = {point["step"]: point for point in points if is_plotted(point) and point["step"] not in logged}
        self._log(
            (f"{name}/{key}", point[key], step)
            for step, point in new.items()
            for key in point.keys() - {"step", "steps"}
        )
        logged.update(new)

    def log_metrics(self, name: str, metrics: Mapping[str, Any], **links: str) -> None:
        """`links` name the model and the dataset that they are of, as the arguments of MLflow's `Metric` do."""
        numbers = ((key, value) for key, value in flattened(metrics, f"{name}/") if isinstance(value, int | float))
        self._log(((key, value, 0) for key, value in numbers), **links)

    def finish(self, status: str) -> None:
        self.client.set_terminated(self.run_id, status)

    def _log(self, values: Iterable[tuple[str, float, int]], **links: str) -> None:
        from mlflow.entities import Metric

        metrics = [Metric(name, value, int(time.time() * 1000), step, **links) for name, value, step in values]
        for first in range(0, len(metrics), _BATCH):
            self.client.log_batch(self.run_id, metrics=metrics[first : first + _BATCH])


def is_plotted(point: Mapping[str, Any]) -> bool:
    step, steps = point["step"], point["steps"]
    return step % max(1, steps // _CURVE_POINTS) == 0 or step == steps or "dev_loss" in point
