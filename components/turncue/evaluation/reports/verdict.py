"""Which detector won, in words."""

from collections.abc import Mapping
from typing import NamedTuple

from turncue.evaluation.metrics.intervals import Estimate
from turncue.evaluation.metrics.wording import value_and_interval
from turncue.evaluation.reports.report import BEFORE, MODEL, SMART_TURN, TIMER, Report

_NAMES = {BEFORE: "the model before training", SMART_TURN: "Smart Turn", TIMER: "the silence timer"}
# Answering sooner is easy for a detector that cuts off more, so it wins only if it is shown not to.
_CUTOFFS_ALIKE = 0.05


class _Measure(NamedTuple):
    lower: str
    higher: str
    more_is_better: bool = False
    negligible: float = 0


_MEASURES = {
    "cutoffs": _Measure("cuts off fewer pauses", "cuts off more pauses"),
    "mean_wait_s": _Measure("answers sooner", "answers later", negligible=0.04),
    "turns_ended": _Measure("ends fewer turns", "ends more turns", more_is_better=True),
    "noise_accepted": _Measure("accepts less noise", "accepts more noise"),
}


def verdicts(report: Report) -> list[str]:
    """One for each baseline, at the settings that were run. A difference counts only if its whole interval does."""
    systems, differences = report["all"]["systems"], report["all"]["differences"]
    return [
        _verdict(name, differences[baseline], systems[MODEL], systems[baseline])
        for baseline, name in _NAMES.items()
        if baseline in differences
    ]


def _verdict(
    baseline: str, differences: Mapping[str, Estimate], ours: Mapping[str, Estimate], theirs: Mapping[str, Estimate]
) -> str:
    gains: list[str] = []
    losses: list[str] = []
    for name, measure in _MEASURES.items():
        if name not in differences:
            continue
        is_higher = differences[name]["low"] > measure.negligible
        if is_higher or differences[name]["high"] < -measure.negligible:
            values = " against ".join(value_and_interval(name, figures[name])[0] for figures in (ours, theirs))
            side = gains if is_higher == measure.more_is_better else losses
            side.append(f"{measure.higher if is_higher else measure.lower} ({values})")
    findings = ", but ".join(" and ".join(side) for side in (gains, losses) if side)
    cutoffs = differences.get("cutoffs", {"low": -1, "high": 1})
    if gains and losses:
        return f"Neither turncue nor {baseline} wins: turncue {findings}."
    if gains and cutoffs["high"] <= _CUTOFFS_ALIKE:
        return f"turncue beats {baseline}: it {findings}."
    if losses and cutoffs["low"] >= -_CUTOFFS_ALIKE:
        return f"turncue loses to {baseline}: it {findings}."
    undecided = f"turncue and {baseline} are too close to tell apart on this data"
    if gains or losses:
        return f"{undecided}: turncue {findings}, but there are too few pauses to compare their cut-offs."
    return f"{undecided}."
