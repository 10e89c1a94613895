"""Fits a model's thresholds to one team's calls, for the wait or the share of cut-offs that they choose.

A few dozen pauses cannot choose among hundreds of policies. So there are few shapes of policy, each is slid along
the time axis until it meets the target. One that is far from both the usual shape and the model's own must earn
its place.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from turncue.bundle.policy import Eagerness, Policy
from turncue.core.clock import STEP_S
from turncue.core.errors import TurncueError
from turncue.evaluation.calibration import CUTOFFS_PER_SECOND, calibrate, ending_for
from turncue.evaluation.metrics.behaviour import clip_ratios, scored_holds
from turncue.evaluation.reports.balance import ENOUGH_HOLDS
from turncue.evaluation.reports.report import MODEL, counts
from turncue.evaluation.traces import Ending, Trace

_ENDS, _USUAL_END = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9), 0.5
# On speakers that a model does not know it is often unsure that they have finished. With a long timeout those turns
# would use up the wait, and a plain timer would do better.
_GRACES_S, _USUAL_GRACE_S = (0.48, 0.8, 2.0), 0.48
_SILENCE_STEPS = range(2, 32)
_FOLDS = 5


class Target(NamedTuple):
    """One of the two, at most."""

    wait_s: float | None = None
    cutoffs: float | None = None


class Fitted(NamedTuple):
    thresholds: dict[Eagerness, Policy]
    target: Target
    held_out_endings: list[list[Ending]]  # for each trace, by thresholds that were fitted without its group


class _Shape(NamedTuple):
    end: float
    grace_s: float  # how much longer it waits while `p_end` stays below `end`

    @classmethod
    def of(cls, policy: Policy) -> "_Shape":
        return cls(policy.end, round(max(STEP_S, policy.timeout_s - policy.min_silence_s), 2))

    def distance(self, other: "_Shape") -> float:
        """In pauses that it must spare to be chosen over that one."""
        return abs(self.end - other.end) / 0.1 + abs(log2(self.grace_s / other.grace_s))

    def policy(self, base: Policy, steps: int) -> Policy:
        silence_s = round(steps * STEP_S, 2)
        times = {"min_silence_s": silence_s, "timeout_s": round(silence_s + self.grace_s, 2)}
        return base.model_copy(update={"end": self.end, "ending": ending_for(self.end)} | times)


class _Figures(NamedTuple):
    cut_off: float
    holds: float
    wait_s: float

    def meet(self, target: Target) -> bool:
        if target.cutoffs is None:
            return self.wait_s <= (target.wait_s or 0)
        # The next pause may be longer than all of these, so it counts as cut off.
        return (self.cut_off + 1) / (self.holds + 1) <= target.cutoffs


def fit_thresholds(
    traces: Sequence[Trace], groups: Sequence[str], current: Mapping[Eagerness, Policy], target: Target
) -> Fitted:
    """`target` is for medium eagerness, and is by default its present wait. The others keep their distance from it."""
    _check_enough(traces, target)
    bases = calibrate(traces, MODEL, {}, current)  # with no budgets it only keeps real speech from being rejected
    search, everyone = _Search(traces), np.ones(len(traces))
    waits = {eagerness: search.figures(policy, everyone).wait_s for eagerness, policy in bases.items()}
    if not np.isfinite(waits["medium"]):
        raise TurncueError("the model ends none of these turns, so thresholds cannot help")
    if target == Target():
        target = Target(wait_s=ceil(1000 * waits["medium"]) / 1000)
    shapes = [_Shape.of(bases["medium"]), *(_Shape(*pair) for pair in product(_ENDS, _GRACES_S))]
    medium = search.best(bases["medium"], shapes, target, everyone)
    if not (reached := search.figures(medium, everyone)).meet(target):
        raise TurncueError(
            f"no thresholds reach that on these turns; the nearest wait {reached.wait_s:.2f} s, "
            f"and cut off {reached.cut_off:.0f} of {reached.holds:.0f} pauses"
        )
    thresholds: dict[Eagerness, Policy] = {}
    alike = [_Shape(end, _Shape.of(medium).grace_s) for end in _ENDS]
    for eagerness, base in bases.items():
        own = Target(wait_s=reached.wait_s + waits[eagerness] - waits["medium"])
        thresholds[eagerness] = medium if eagerness == "medium" else search.best(base, alike, own, everyone)
    folds = _folds(groups)
    without = {fold: search.best(bases["medium"], shapes, target, folds != fold) for fold in set(folds)}
    return Fitted(thresholds, target, [search.endings(without[fold])[index] for index, fold in enumerate(folds)])


def _check_enough(traces: Sequence[Trace], target: Target) -> None:
    found = counts([trace.clip for trace in traces])
    if found["ends"] < ENOUGH_HOLDS:
        raise TurncueError(f"calibrating needs {ENOUGH_HOLDS} finished turns, and the data has {found['ends']}")
    if target.cutoffs and found["holds"] < (least := max(ENOUGH_HOLDS, ceil(1 / target.cutoffs))):
        raise TurncueError(
            f"that share of cut-offs needs {least} pauses inside turns, and the data has {found['holds']}; "
            "add calls, or choose a wait instead"
        )


def _folds(groups: Sequence[str]) -> np.ndarray:
    """With fewer speakers or recordings than folds, turns are dealt out one by one."""
    names, numbers = np.unique(groups, return_inverse=True)
    return (numbers if len(names) >= _FOLDS else np.arange(len(groups))) % _FOLDS


class _Search:
    """Each policy is played through the state machine once, whichever turns then count."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        self._traces, self._steps = traces, dict[_Shape, int]()
        self.endings, self._outcomes = cache(self._play), cache(self._count)

    def figures(self, policy: Policy, weights: np.ndarray) -> _Figures:
        cut_off, holds, waited_s, ended = weights @ self._outcomes(policy)
        return _Figures(cut_off, holds, waited_s / ended if ended else np.inf)

    def best(self, base: Policy, shapes: Sequence[_Shape], target: Target, weights: np.ndarray) -> Policy:
        """Or the nearest to the target, if none meets it."""
        familiar = _Shape(_USUAL_END, _USUAL_GRACE_S), _Shape.of(base)

        def cost(shape: _Shape, policy: Policy) -> tuple[bool, float]:
            found = self.figures(policy, weights)
            if not found.meet(target):
                return True, found.wait_s if target.cutoffs is None else found.cut_off
            oddness = min(map(shape.distance, familiar)) / max(found.holds, 1)
            if target.cutoffs is None:  # waiting that is left unused would spare pauses that these turns lack
                return False, found.cut_off / max(found.holds, 1) + oddness - CUTOFFS_PER_SECOND * found.wait_s
            return False, found.wait_s + oddness

        slid = {shape: self._slid(base, shape, target, weights) for shape in shapes}
        return min(slid.items(), key=lambda pair: cost(*pair))[1]

    def _slid(self, base: Policy, shape: _Shape, target: Target, weights: np.ndarray) -> Policy:
        """The longest silence within a wait, or the shortest that cuts off few enough."""

        def meets(steps: int) -> bool:
            return self.figures(shape.policy(base, steps), weights).meet(target)

        further = 1 if target.cutoffs is None else -1
        # The last answer, for this shape or another, is close, so few policies need to be played.
        steps = self._steps.get(shape) or next(reversed(self._steps.values()), round(base.min_silence_s / STEP_S))
        steps = min(max(steps, _SILENCE_STEPS[0]), _SILENCE_STEPS[-1])
        while not meets(steps) and steps - further in _SILENCE_STEPS:
            steps -= further
        while steps + further in _SILENCE_STEPS and meets(steps + further):
            steps += further
        self._steps[shape] = steps
        return shape.policy(base, steps)

    def _play(self, policy: Policy) -> list[list[Ending]]:
        return [trace.endings(MODEL, policy) for trace in self._traces]

    def _count(self, policy: Policy) -> np.ndarray:
        outcomes = []
        for trace, endings in zip(self._traces, self.endings(policy), strict=True):
            if trace.clip.label.is_unfinished:
                # Scoring forgives a timeout after an unfinished clip. A short one must not be a way to look good.
                patience = scored_holds(trace.clip)[-1][1]
                endings = [(time, by_model or time < patience) for time, by_model in endings]
            ratios = clip_ratios(trace.clip, endings)
            outcomes.append([*ratios.get("cutoffs", (0, 0)), *ratios.get("mean_wait_s", (0, 0))])
        return np.array(outcomes, float)
