"""Stretches of time, and finding them in audio."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from turncue.core.clock import SAMPLE_RATE, Samples, Span

LEVEL_FRAME_S = 0.01


def levels_db(samples: Samples) -> NDArray[np.float32]:
    """The level of each 10 ms, in dB below full scale."""
    size = round(LEVEL_FRAME_S * SAMPLE_RATE)
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    return 10 * np.log10(frames.var(axis=1) + 1e-10)


def runs(active: NDArray[np.bool_], frame_s: float) -> list[Span]:
    edges = np.flatnonzero(np.diff(active, prepend=False, append=False)) * frame_s
    return [(float(start), float(end)) for start, end in edges.reshape(-1, 2)]


def merge(spans: Iterable[Span], gap_s: float) -> list[Span]:
    """Join spans that are less than `gap_s` apart."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start - merged[-1][1] < gap_s:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def within(times: NDArray[np.float64], spans: Iterable[Span]) -> NDArray[np.bool_]:
    """Which of the ascending `times` lie after the start of a span, and not after its end."""
    inside = np.zeros(len(times), bool)
    for start, end in spans:
        inside[times.searchsorted(start, "right") : times.searchsorted(end, "right")] = True
    return inside
