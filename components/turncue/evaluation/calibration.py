"""Chooses the thresholds of each eagerness on development data."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from turncue.bundle.policy import Eagerness, Policy
from turncue.corpus.schema import Label
from turncue.evaluation.metrics.behaviour import clip_ratios, pooled
from turncue.evaluation.reports.balance import ENOUGH_HOLDS
from turncue.evaluation.reports.report import counts
from turncue.evaluation.traces import Trace

# Below one half the detector would be a mere timer, which looks good on data that has few long hesitations.
_ENDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.83, 0.85, 0.88, 0.9, 0.93)
_MIN_SILENCES_S = (0.16, 0.24, 0.32, 0.4, 0.48, 0.56, 0.64)
_ENDING_BELOW_END = 0.2
# A tenth of a second of waiting is worth a point of cut-offs. This also settles ties on small data.
CUTOFFS_PER_SECOND = 0.1
_ENOUGH_TURNS, _SPARE_ODDS, _STRICTEST_ACCEPT = 300, 10, 0.9


def calibrate(
    traces: Sequence[Trace],
    model: str,
    wait_budgets_s: Mapping[Eagerness, float],
    current: Mapping[Eagerness, Policy],
    given: Mapping[str, Any] | None = None,
) -> dict[Eagerness, Policy]:
    """The fewest cut-offs within each budget for the mean wait, or the shortest wait if none is within it.

    With too few holds, answering at once would always look best, so the `current` thresholds for ends stay.
    Those that are `given` hold for every eagerness, and the others are chosen around them.
    """
    turns, fixed = [trace for trace in traces if trace.clip.spans], dict(given or {})
    # A few turns can show that the accept threshold rejects real speech, but not that it is safe to raise.
    safe, may_rise = _safe_accept(turns, model), len(turns) >= _ENOUGH_TURNS
    policies = {
        eagerness: policy.with_settings({"accept": safe if may_rise else min(safe, policy.accept)} | fixed)
        for eagerness, policy in current.items()
    }
    if why_not_calibrated(turns):
        return policies
    for eagerness, budget_s in wait_budgets_s.items():
        candidates = [
            policies[eagerness].with_settings({"end": end, "ending": ending_for(end), "min_silence_s": quiet} | fixed)
            for end, quiet in product([fixed["end"]] if "end" in fixed else _ENDS, _MIN_SILENCES_S)
        ]
        policies[eagerness] = min(candidates, key=lambda policy: _cost(turns, model, policy, budget_s))
    return policies


def ending_for(end: float) -> float:
    """The threshold for `turn_ending`. Near zero, every pause would get that event."""
    return round(max(end - _ENDING_BELOW_END, end / 2), 2)


def why_not_calibrated(traces: Sequence[Trace]) -> str | None:
    found = counts([trace.clip for trace in traces if trace.clip.spans])
    if (holds := found["holds"]) < ENOUGH_HOLDS:
        return f"the dev split has {holds} pauses inside turns, and needs {ENOUGH_HOLDS - holds} more"
    return None if found["ends"] else "the dev split has no finished turn"


def _safe_accept(turns: Sequence[Trace], model: str) -> float:
    """The highest accept threshold that the least convincing real turn still passes, by `_SPARE_ODDS` in odds."""
    accepted = (turn for turn in turns if turn.clip.label is not Label.NOT_ADDRESSED and turn.endings(model, Policy()))
    least = min((turn.validity(model) for turn in accepted), default=0)
    return round(float(np.clip(least / (least + _SPARE_ODDS * (1 - least)), Policy().accept, _STRICTEST_ACCEPT)), 2)


def _cost(turns: Sequence[Trace], model: str, policy: Policy, budget_s: float) -> tuple[float, float]:
    figures = pooled([clip_ratios(turn.clip, turn.endings(model, policy)) for turn in turns], np.ones((1, len(turns))))
    wait_s, cutoffs = np.nan_to_num(figures["mean_wait_s"][0], nan=np.inf), np.nan_to_num(figures["cutoffs"][0])
    return max(0, wait_s - budget_s), cutoffs + CUTOFFS_PER_SECOND * wait_s
