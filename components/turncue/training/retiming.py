"""Rebuilds a row's pauses, so that the kind of silence after a word says nothing about whether the turn is over.

In a corpus, holds are short and lie in the recording's own room tone, while ends run into whatever is put after
the clip. Here every pause of a row, hold or end, is filled the same way, and some holds are made long.
"""

import numpy as np
from numpy.random import Generator

from turncue.audio.effects import fade_in_over, room_tone
from turncue.clock import Samples, Span, to_samples

_GATED_SHARE = 0.33  # rows whose pauses become digital silence, as on a line that drops silence
_STRETCHED_SHARE = 0.3
_STRETCHED_S = (0.3, 2.0)
_MIN_HOLD_S = 0.2
_RUN_UP_S = 0.08
_FADE_S = 0.03


def retimed(
    rng: Generator, samples: Samples, spans: list[Span], may_stretch: list[bool], lead_s: float, trail_s: float
) -> tuple[Samples, list[Span]]:
    """The row with `lead_s` before its speech and `trail_s` after it, and its new spans."""
    gated = rng.random() < _GATED_SHARE
    pieces: list[tuple[float, float, float]] = []  # from and to in the recording, and the shift in time
    shifted, shift = [], lead_s - spans[0][0]
    kept_from = max(0.0, spans[0][0] - (min(_RUN_UP_S, lead_s) if gated else lead_s))
    for (start, end), (resume, _), stretchable in zip(spans, spans[1:], may_stretch, strict=False):
        shifted.append((start + shift, end + shift))
        pause = resume - end
        stretched = stretchable and rng.random() < _STRETCHED_SHARE
        if pause >= _MIN_HOLD_S and (gated or stretched):
            kept_s = min(pause - _RUN_UP_S, _kept_s(rng, gated))
            pieces.append((kept_from, end + kept_s, shift))
            kept_from = resume - _RUN_UP_S
            shift += max(0.0, np.exp(rng.uniform(*np.log(_STRETCHED_S))) - pause) if stretched else 0
    start, end = spans[-1]
    shifted.append((start + shift, end + shift))
    pieces.append(
        (kept_from, end + min(trail_s, _kept_s(rng, gated) if gated or rng.random() < 0.5 else trail_s), shift)
    )

    size = to_samples(end + shift + trail_s)
    rebuilt = np.zeros(size, np.float32) if gated else room_tone(rng, samples, size).copy()
    for kept_from, kept_to, shift in pieces:
        piece = samples[to_samples(kept_from) : to_samples(kept_to)]
        fade_in_over(rebuilt[max(0, to_samples(kept_from + shift)) :], piece, _FADE_S, _FADE_S)
    return rebuilt, shifted


def _kept_s(rng: Generator, gated: bool) -> float:
    """How much of the real pause stays before the filling takes over."""
    return rng.uniform(0.06, 0.2) if gated else rng.uniform(0.1, 0.6)
