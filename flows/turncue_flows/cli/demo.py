"""The whole path on the sample corpus, ending with one of its held-out turns streamed through the served model."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from turncue.client import Client
from turncue.core.clock import STEP_SAMPLES
from turncue.corpus.schema import Label, Row, read_rows
from turncue_flows import registry
from turncue_flows.compute import cluster
from turncue_flows.core import console
from turncue_flows.recipes.pipeline.flow import run_recipe
from turncue_flows.recipes.recipe import load_recipe
from turncue_flows.serving.launch import serving
from turncue_flows.serving.settings import ServerSettings
from turncue_flows.storage.workdir import Workdir

_SILENT_STEPS = 40
_SHARED_SERVICES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RAY_ADDRESS")


def run_demo(workdir: Workdir) -> Iterator[dict[str, Any]]:
    for variable in _SHARED_SERVICES:
        if os.environ.pop(variable, None):
            console.say(f"The demo keeps to its workdir and its own Ray, so it ignores {variable}.")
    workdir.create()
    with cluster.connected(workdir.log):
        registered = run_recipe(load_recipe("demo"), workdir)
        row, port = _turn_with_a_pause(workdir.datasets / registered["data_hash"]), cluster.free_port()
        settings = ServerSettings(model=registry.uri_of(registered["version"]))
        with serving(settings, "127.0.0.1", port, workdir) as model:
            spans = ", ".join(f"{start:.2f}-{end:.2f}" for start, end in row.spans)
            console.say(f'\nStreaming to {model}, in a voice it never heard: "{row.text}"\nThe speech is at {spans} s.')
            with Client(f"ws://127.0.0.1:{port}").stream() as stream:
                events = stream.push(np.pad(row.samples(), (0, _SILENT_STEPS * STEP_SAMPLES))) + stream.close()
            yield from (event.to_dict() for event in events)


def _turn_with_a_pause(dataset: Path) -> Row:
    rows = (row for shard in sorted(dataset.glob("test-*.parquet")) for row in read_rows(shard))
    return next(row for row in rows if row.label is Label.COMPLETE and len(row.spans) > 1)
