"""Whether one detector is better than another on balance: cut-offs weighed against wait, on the same clips."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

import numpy as np

from turncue.evaluation.metrics.intervals import Estimate, Figures, Scores, estimate

BETTER, WORSE, TOO_CLOSE, TOO_FEW = "better", "worse", "too_close", "too_few"
ENOUGH_HOLDS = 20  # to decide anything by the share that is cut off
WEIGHED = ("cutoffs", "mean_wait_s", "turns_ended")
# Any detector cuts off less by waiting longer. Teams price that differently, so a verdict must hold whether 100 ms
# is worth one point of cut-offs or five.
_CUTOFFS_PER_SECOND = (0.1, 0.5)
_CUTOFFS_PER_IGNORED_TURN = 3
ALIKE, TRADE = "alike", "trade"
_NEGLIGIBLE = 0.02  # in cut-offs
# An interval that just excludes zero on average does so half the time. This much narrower, it does four times in five.
_FOR_POWER = 1.43
_GROWTHS = 1.15 ** np.arange(1, 80)
_FEWEST_MORE = 10


class Judgement(NamedTuple):
    verdict: str
    more_turns: int | None = None  # about how many would settle it, if it is open
    tie: str | None = None  # why more would not


def weigh(new: Figures, old: Figures, counts: Mapping[str, float], slack: float = 0) -> str:
    """The verdict on `new`. To be worse, it must be so by `slack`, in cut-offs."""
    differences = _differences(new, old)
    if min(counts["holds"], counts["ends"]) < ENOUGH_HOLDS:
        ignores_more = counts["ends"] >= ENOUGH_HOLDS and estimate(differences["turns_ended"])["high"] < 0
        return WORSE if ignores_more else TOO_FEW
    costs = _costs(differences)
    if all(cost["high"] < 0 for cost in costs):
        return BETTER
    return WORSE if all(cost["low"] > slack for cost in costs) else TOO_CLOSE


def judge(new: Scores, old: Scores, counts: Mapping[str, int]) -> Judgement:
    """The verdict and, if it is open, how much more data would close it, should the differences stay as they are."""
    if (found := _as_it_stands(new.figures, old.figures, counts)).verdict in (BETTER, WORSE) or found.tie:
        return found
    if not (counts["holds"] and counts["ends"]):
        return found._replace(more_turns=_rounded_up(max(2 * ENOUGH_HOLDS, counts["ends"])))
    for growth in _GROWTHS:
        grown = _grown(new, growth, is_baseline=False), _grown(old, growth, is_baseline=True)
        later = _as_it_stands(*grown, {name: count * growth for name, count in counts.items()})
        if later.verdict in (BETTER, WORSE) or later.tie:
            break
    return found._replace(more_turns=_rounded_up((growth - 1) * counts["ends"]))


def _as_it_stands(new: Figures, old: Figures, counts: Mapping[str, float]) -> Judgement:
    if (verdict := weigh(new, old, counts)) != TOO_CLOSE:
        return Judgement(verdict)
    costs = _costs(_differences(new, old))
    negligible = [max(-cost["low"], cost["high"]) <= _NEGLIGIBLE for cost in costs]
    if all(negligible):
        return Judgement(verdict, tie=ALIKE)
    is_known = all(small or cost["low"] > 0 or cost["high"] < 0 for small, cost in zip(negligible, costs, strict=True))
    return Judgement(verdict, tie=TRADE if is_known else None)


def _differences(new: Figures, old: Figures) -> Figures:
    shared = [name for name in WEIGHED if name in new and name in old]
    return {name: new[name] - old[name] for name in shared if not np.isnan(new[name][0] - old[name][0])}


def _costs(differences: Figures) -> list[Estimate]:
    without_waiting = differences["cutoffs"] - _CUTOFFS_PER_IGNORED_TURN * differences["turns_ended"]
    return [estimate(without_waiting + rate * differences.get("mean_wait_s", 0)) for rate in _CUTOFFS_PER_SECOND]


def _grown(scores: Scores, growth: float, is_baseline: bool) -> Figures:
    """The figures as that many times the data would give them: resamples close in by its root."""
    weighed = {name: values for name, values in scores.plain.items() if name in WEIGHED}
    closer = {name: one[0] + (one - one[0]) * _FOR_POWER / np.sqrt(growth) for name, one in weighed.items()}
    cases = {name: round(scores.cases[name] * growth) for name in weighed}
    return Scores.of(closer, cases, is_baseline=is_baseline).figures


def _rounded_up(turns: float) -> int:
    """To two digits, since it is a rough figure."""
    unit = max(_FEWEST_MORE, 10 ** (len(str(ceil(turns))) - 2))
    return ceil(turns / unit) * unit
