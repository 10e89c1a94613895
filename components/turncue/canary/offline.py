"""The offline gate: both models on the same clips, overall and by slice."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isnan
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from turncue.canary.config import Tolerances
from turncue.corpus.schema import Row, read_rows
from turncue.errors import ModelFailure, TurncueError
from turncue.evaluation.report import counts, estimate, figures_by_slice
from turncue.evaluation.traces import Clip, thinned, trace
from turncue.streaming.detector import Detector

CHALLENGER, CHAMPION = "challenger", "champion"
_ENOUGH = 20
_MORE_IS_BETTER = ("turns_ended",)


def _cases(clips: Sequence[Clip]) -> dict[str, int]:
    """How many each figure rests on."""
    size, should_stop = counts(clips), [clip.should_stop_the_agent for clip in clips]
    return {
        **dict.fromkeys(("cutoffs", "cutoffs_at_300ms"), size["holds"]),
        **dict.fromkeys(("mean_wait_s", "turns_ended"), size["ends"]),
        "noise_accepted": size["noises"],
        "missed_interrupts": should_stop.count(True),
        "false_interrupts": should_stop.count(False),
    }


def dataset_rows(shards: Sequence[Path], most: int) -> Iterator[Row]:
    total = sum(pq.read_metadata(shard).num_rows for shard in shards)
    return thinned((row for shard in shards for row in read_rows(shard)), min(1, most / max(1, total)))


def compare(bundles: Mapping[str, Path], rows: Iterable[Row], tolerances: Tolerances) -> dict[str, Any]:
    """Each slice's paired differences, where above zero is worse, and the reasons to refuse the challenger.

    Overall, a figure fails when it is worse than its tolerance. One of many slices would often be so by chance, so
    there its whole interval must be.
    """
    detectors = {role: Detector.load(folder) for role, folder in bundles.items()}
    try:
        traces = list(trace(rows, detectors, over_the_agent=True))
    except ModelFailure as error:
        return {"failures": [f"a model fails: {error}"], "clips": 0, "worse_by": {"all": {}}}
    if not traces:
        raise TurncueError("the data has no rows to score")
    policies = {role: detector.manifest.thresholds["medium"] for role, detector in detectors.items()}
    slices: dict[str, dict[str, Any]] = {}
    failures = []
    for name, members, figures in figures_by_slice(traces, policies):
        cases, slices[name] = _cases([trace.clip for trace in members]), {}
        for figure, tolerance in tolerances:
            old, new = (figures[model].get(figure) for model in (CHAMPION, CHALLENGER))
            if old is None or new is None or isnan(old[0]):
                continue
            if isnan(new[0]):
                failures += [f"it has no {figure}, and the champion has {old[0]:.3f}"] * (name == "all")
                continue
            worse_by = slices[name][figure] = estimate(old - new if figure in _MORE_IS_BETTER else new - old)
            is_enough = cases[figure] >= _ENOUGH
            if worse_by["value" if name == "all" and is_enough else "low"] > tolerance and (is_enough or name == "all"):
                where = "" if name == "all" else f" where {name}"
                failures.append(f"{figure}{where} is {new[0]:.3f}, against the champion's {old[0]:.3f}")
    return {"failures": failures, "clips": len(traces), "worse_by": slices}
