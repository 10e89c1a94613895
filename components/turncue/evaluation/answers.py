"""Chooses when a turn ends for each kind of expected answer, on development data."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from turncue.bundle.policy import AnswerPolicy, Expect, Policy
from turncue.evaluation.metrics.behaviour import EARLY_S
from turncue.evaluation.traces import TRAILING_S, Trace

# Means. Digits get less than the other dictated kinds, since a brief or halting number gets patience by rule.
WAIT_BUDGETS_S: dict[Expect, float] = {"digits": 1.0, "spelling": 1.25, "address": 1.25, "open": 1.25}
QUICK_S, _QUICK_SHARE = 0.3, 0.95
# Few rows have few long pauses, so a policy is also charged for what it would cut off by waiting this much less.
_MARGINS_S = (0, 0.16, 0.32)


def calibrate_answer(
    kind: Expect, turns: Sequence[Trace], others: Sequence[Trace], model: str, policy: Policy
) -> AnswerPolicy:
    """The fewest cut-offs while `turns` wait no longer than the kind allows, or else the shortest wait.

    `others` must not be cut off either, however long they wait.
    """

    def delays(answer: AnswerPolicy, traces: Sequence[Trace]) -> list[list[float]]:
        return [[end.time - one.clip.end for end in one.turn_ends(model, policy, answer)] for one in traces]

    def overrun(answer: AnswerPolicy) -> float:
        waits = np.array([wait_of(each) for each in delays(answer, turns)])
        if kind == "yes_no":
            return max(0, _QUICK_SHARE - float(np.mean(waits <= QUICK_S)))
        return max(0, float(waits.mean()) - WAIT_BUDGETS_S[kind])

    def cutoffs(answer: AnswerPolicy) -> int:
        margins = (0,) if kind == "yes_no" else _MARGINS_S
        return sum(is_cut_off(each) for by in margins for each in delays(_sooner(answer, by), [*turns, *others]))

    overruns = {answer: overrun(answer) for answer in _candidates(kind, policy)}
    least = min(overruns.values())
    return min((answer for answer, over in overruns.items() if over == least), key=cutoffs)


def is_cut_off(delays: Sequence[float]) -> bool:
    """`delays` are from the end of a clip's speech to each `turn_end`."""
    return bool(delays) and delays[0] < EARLY_S


def wait_of(delays: Sequence[float]) -> float:
    """A turn that is never ended waits for the rest of its clip."""
    return next((delay for delay in delays if delay >= EARLY_S), TRAILING_S)


def _candidates(kind: Expect, policy: Policy) -> Iterator[AnswerPolicy]:
    # With a lower `end`, asking for patience would cut off some callers whom the plain policy waits for.
    ends = (policy.end, round((1 + 2 * policy.end) / 3, 2))
    if kind == "yes_no":
        for silence, brief in product((0.24, 0.16), (0.96, 0.8, 0.64)):
            yield AnswerPolicy(brief_s=brief, brief_silence_s=silence)
    elif kind == "open":
        for end, silence, factor in product(ends, (0.64, 0.8, 0.96, 1.12), (0, 1.25, 1.5)):
            yield AnswerPolicy(end=end, min_silence_s=silence, timeout_s=3, pause_factor=factor)
    else:
        for end, silence, timeout, brief in product(ends, (0.48, 0.64, 0.8, 0.96), (1.76, 2), (2.4, 3.2, 4)):
            yield AnswerPolicy(
                end=end,
                min_silence_s=silence,
                timeout_s=timeout,
                pause_factor=1.5,
                brief_s=brief,
                brief_silence_s=timeout,
            )


def _sooner(answer: AnswerPolicy, seconds: float) -> AnswerPolicy:
    waits = {name: getattr(answer, name) for name in ("min_silence_s", "timeout_s", "brief_silence_s")}
    return answer.model_copy(update={name: wait - seconds for name, wait in waits.items() if wait})
