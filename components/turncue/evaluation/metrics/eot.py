"""The metric of eot-bench: false cut-offs against waiting time, over a grid of policies.

A policy is a threshold, an action delay and a timeout. Each figure takes the best policy for the very data that it
is scored on, so these are best cases, and do not describe default settings.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

HOLD_RANGE_S = (0.2, 5.0)
_SCORE_EVERY_S = 0.1
_SLACK = 1e-9
_LATENCY_BUDGETS_MS, _CUTOFF_BUDGETS_PERCENT = (300, 600), (5, 10)
_PAUSES_AT_ONCE = 1024


class Pause(NamedTuple):
    clip: int
    length_s: float
    is_end: bool
    times: np.ndarray  # since its start
    scores: np.ndarray


def is_counted(hold_s: float) -> bool:
    return HOLD_RANGE_S[0] - _SLACK <= hold_s <= HOLD_RANGE_S[1] + _SLACK


def scored_times(length_s: float) -> np.ndarray:
    """Its start, every 0.1 s after it, and its end."""
    return np.append(np.arange(0, length_s - _SLACK, _SCORE_EVERY_S), length_s)


def model_decisions(pauses: Sequence[Pause]) -> np.ndarray:
    """When each policy would end each pause: (pauses, policies). A crossing latches, even if the score then falls."""
    thresholds, delays, timeouts = np.arange(101) / 100, np.arange(2, 11) / 10, np.arange(2, 8) / 2
    peaks = (np.maximum.accumulate(pause.scores) for pause in pauses)
    fired = [
        np.append(p.times, np.inf)[np.searchsorted(peak, thresholds, "right")]
        for p, peak in zip(pauses, peaks, strict=True)
    ]
    decided = np.minimum(np.maximum(np.array(fired)[:, :, None, None], delays[:, None]), timeouts)
    return decided.reshape(len(pauses), -1)


def timer_decisions(pauses: Sequence[Pause]) -> np.ndarray:
    return np.tile(np.arange(20, 501) / 100, (len(pauses), 1))


@dataclass(frozen=True)
class Curve:
    """Each policy's false cut-off rate and mean latency: (resamples, policies)."""

    cutoffs: np.ndarray
    latency_s: np.ndarray

    @classmethod
    def of(cls, pauses: Sequence[Pause], weights: np.ndarray, timer: bool = False) -> "Curve":
        """`weights` says how often each clip counts in each resample: (resamples, clips)."""
        cut = waited = holds = ends = np.zeros(1)
        for first in range(0, len(pauses), _PAUSES_AT_ONCE):
            some = pauses[first : first + _PAUSES_AT_ONCE]
            decided, counts = (timer_decisions if timer else model_decisions)(some), weights[:, [p.clip for p in some]]
            is_end, lengths = np.array([p.is_end for p in some]), np.array([p.length_s for p in some])
            cut = cut + counts[:, ~is_end] @ (lengths[~is_end, None] > decided[~is_end] + _SLACK)
            waited = waited + counts[:, is_end] @ decided[is_end]
            holds, ends = holds + counts[:, ~is_end].sum(1), ends + counts[:, is_end].sum(1)
        with np.errstate(invalid="ignore"):
            return cls(cut / holds[:, None], waited / ends[:, None])

    def figures(self) -> dict[str, np.ndarray]:
        """By resample; NaN where no policy qualifies."""

        def lowest(values: np.ndarray, allowed: np.ndarray) -> np.ndarray:
            best = np.where(allowed, values, np.inf).min(axis=1)
            return np.where(np.isfinite(best), best, np.nan)

        return {
            f"cutoffs_at_{ms}ms": lowest(self.cutoffs, self.latency_s <= ms / 1000 + _SLACK)
            for ms in _LATENCY_BUDGETS_MS
        } | {
            f"latency_s_at_{percent}pct": lowest(self.latency_s, self.cutoffs <= percent / 100 + _SLACK)
            for percent in _CUTOFF_BUDGETS_PERCENT
        }
