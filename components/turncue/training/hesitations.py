"""Holds made in fluent speech. Read corpora have thousands of real voices, and almost no pauses in mid-phrase."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy import ndimage, signal

from turncue.audio.effects import fade_in_over, room_tone
from turncue.audio.spans import LEVEL_FRAME_S, levels_db
from turncue.clock import Samples, Span, to_samples

_DIP_DB = 12
_AFTER_ONSET_S, _BEFORE_END_S = 0.2, 0.4
_APART_S = 0.3
_FADE_OUT_S, _FADE_IN_S = (0.02, 0.12), 0.015


def word_gaps(samples: Samples, spans: list[Span], word_ends: list[float]) -> list[float]:
    """Where a pause could go: at the given ends of words or, with none, at dips in the level."""
    if not word_ends:
        dips, _ = signal.find_peaks(-ndimage.uniform_filter1d(levels_db(samples), 3), prominence=_DIP_DB)
        word_ends = ((dips + 0.5) * LEVEL_FRAME_S).tolist()
    return [gap for gap in word_ends if any(a + _AFTER_ONSET_S < gap < b - _BEFORE_END_S for a, b in spans)]


def with_hesitations(
    rng: Generator, samples: Samples, spans: list[Span], gaps: list[float]
) -> tuple[Samples, list[Span], list[int | None]]:
    """The audio with pauses at some of `gaps`, its spans, and which of the old spans each one ends, if any."""
    # One talker pauses once and briefly, another often and long.
    count, typical_s = 1 + rng.poisson(rng.exponential(0.25 * len(gaps))), rng.uniform(0.1, 0.5)
    cuts: list[float] = []
    for gap in rng.permutation(gaps)[:count]:
        cuts += [float(gap)] * all(abs(gap - cut) > _APART_S for cut in cuts)
    cuts.sort()
    pauses = np.minimum(2, 0.2 + typical_s * rng.lognormal(0, 0.7, len(cuts)))
    shifts = np.append(0, np.cumsum(pauses))

    rebuilt = room_tone(rng, samples, len(samples) + to_samples(shifts[-1]) + 1).copy()
    for (first, last), shift in zip(pairwise([0, *map(to_samples, cuts), len(samples)]), shifts, strict=True):
        fade_in_over(rebuilt[first + to_samples(shift) :], samples[first:last], _FADE_IN_S, rng.uniform(*_FADE_OUT_S))

    moved, origins = [], []
    for index, (start, end) in enumerate(spans):
        for a, b in pairwise([start, *(cut for cut in cuts if start < cut < end), end]):
            shift = float(shifts[np.searchsorted(cuts, a, "right")])
            moved.append((a + shift, b + shift))
            origins.append(index if b == end else None)
    return rebuilt, moved, origins
