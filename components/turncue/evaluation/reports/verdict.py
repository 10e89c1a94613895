"""The verdicts of balance.py in words, each with the differences behind it."""

from collections.abc import Mapping
from typing import NamedTuple

from turncue.evaluation.metrics.wording import value_and_interval, what_would_tell
from turncue.evaluation.reports.balance import BETTER, TOO_FEW, WORSE
from turncue.evaluation.reports.report import BEFORE, MODEL, SMART_TURN, TIMER, Report, against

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
    "missed_interrupts": _Measure("misses fewer interruptions", "misses more interruptions"),
    "false_interrupts": _Measure(
        "stops the agent for fewer backchannels and noises", "stops the agent for more backchannels and noises"
    ),
}


def verdicts(report: Report, names: Mapping[str, str] = {}) -> list[str]:
    """One for each baseline, at the settings that were run. `names` are for systems that have their own."""
    overall, names = report["all"], {MODEL: "turncue", **_NAMES, **names}
    return [_in_words(overall, one, names[MODEL], names[one]) for one in _NAMES if one in overall["verdicts"]]


def _in_words(overall: Report, baseline: str, model: str, name: str) -> str:
    verdict, found = overall["verdicts"][baseline], findings(overall, baseline)
    if verdict in (BETTER, WORSE):
        opening = f"{model} {'beats' if verdict == BETTER else 'loses to'} {name} on balance"
        return f"{opening}: it {found}." if found else f"{opening}."
    opening = f"{model} and {name} are too close to tell apart on this data"
    needed = f"{what_would_tell(against(overall)[baseline]).capitalize()}."
    if not found:
        return f"{opening}. {needed}"
    caveat = " There are too few pauses or turns to weigh that." if verdict == TOO_FEW else ""
    return f"{opening}: {model} {found}.{caveat} {needed}"


def findings(overall: Report, baseline: str) -> str:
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
