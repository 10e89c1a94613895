"""Traces on disk. They may pass through shared storage, so they are data and never pickles."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from turncue.corpus.schema import Label
from turncue.evaluation.traces import Clip, Trace


def write_traces(traces: Iterable[Trace], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for trace in traces:
            rounded = {model: steps.astype(float).round(5).tolist() for model, steps in trace.probabilities.items()}
            baseline = [*trace.baseline_scores.items()], trace.baseline_endings
            print(json.dumps([asdict(trace.clip), rounded, *baseline, trace.stops_the_agent]), file=file)


def read_traces(path: Path) -> list[Trace]:
    with path.open(encoding="utf-8") as file:
        return [
            Trace(
                clip=Clip(**clip | {"label": Label(clip["label"]), "spans": list(map(tuple, clip["spans"]))}),
                probabilities={model: np.array(steps, np.float32) for model, steps in probabilities.items()},
                baseline_scores=dict(scores),
                baseline_endings=endings and list(map(tuple, endings)),
                stops_the_agent=stops,
            )
            for clip, probabilities, scores, endings, stops in map(json.loads, file)
        ]
