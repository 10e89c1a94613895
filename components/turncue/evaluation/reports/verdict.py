"""The verdicts of balance.py in words, each with the differences behind it."""

from typing import NamedTuple

from turncue.evaluation.metrics.wording import value_and_interval
from turncue.evaluation.reports.balance import BETTER, TOO_FEW, WORSE
from turncue.evaluation.reports.report import BEFORE, MODEL, SMART_TURN, TIMER, Report

_NAMES = {BEFORE: "the model before training", SMART_TURN: "Smart Turn", TIMER: "the silence timer"}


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
    """One for each baseline, at the settings that were run."""
    return [_in_words(report["all"], baseline) for baseline in _NAMES if baseline in report["all"]["verdicts"]]


def _in_words(overall: Report, baseline: str) -> str:
    verdict, name, findings = overall["verdicts"][baseline], _NAMES[baseline], _findings(overall, baseline)
    if verdict in (BETTER, WORSE):
        opening = f"turncue {'beats' if verdict == BETTER else 'loses to'} {name} on balance"
        return f"{opening}: it {findings}." if findings else f"{opening}."
    opening = f"turncue and {name} are too close to tell apart on this data"
    if not findings:
        return f"{opening}."
    caveat = " There are too few pauses or turns to weigh that." if verdict == TOO_FEW else ""
    return f"{opening}: turncue {findings}.{caveat}"


def _findings(overall: Report, baseline: str) -> str:
    """The model's gains and then its losses. A difference counts only if its whole interval does."""
    systems, differences = overall["systems"], overall["differences"][baseline]
    gains, losses = list[str](), list[str]()
    for name, measure in _MEASURES.items():
        if name not in differences:
            continue
        is_higher = differences[name]["low"] > measure.negligible
        if is_higher or differences[name]["high"] < -measure.negligible:
            values = " against ".join(value_and_interval(name, systems[one][name])[0] for one in (MODEL, baseline))
            side = gains if is_higher == measure.more_is_better else losses
            side.append(f"{measure.higher if is_higher else measure.lower} ({values})")
    return ", but ".join(" and ".join(side) for side in (gains, losses) if side)
