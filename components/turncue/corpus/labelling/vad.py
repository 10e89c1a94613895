"""Speech spans for data that has none: Silero VAD finds them, and the signal's level sharpens their edges."""

from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from turncue.audio.spans import LEVEL_FRAME_S, levels_db, merge, runs, within
from turncue.core.clock import SAMPLE_RATE, Samples, Span
from turncue.core.runtime import onnx_session, packaged_file

WINDOW, _CONTEXT = 512, 64
WINDOW_S = WINDOW / SAMPLE_RATE
_WINDOWS_AT_ONCE = 2048
_PEAK_SCORE, _EDGE_SCORE = 0.5, 0.35  # a span must pass the first somewhere, and the second throughout
_RANGE_DB, _MIN_RANGE_DB = 38, 12
MIN_GAP_S = 0.17  # the closure before a hard consonant can be nearly this long
_MIN_SPEECH_S = 0.1
# A brief sound this far below the talker is a breath or a click, and would turn a true end into a hold.
_FAINT_DB, _BRIEF_S = 16, 0.7


@cache
def _silero() -> Any:
    return onnx_session(packaged_file("silero_vad", "data/silero_vad_16k_sequence.onnx", "silero-vad"))


def speech_scores(samples: Samples) -> np.ndarray:
    """Silero's probability of speech in each window."""
    padded = np.pad(samples, (_CONTEXT, -len(samples) % WINDOW))
    windows = sliding_window_view(padded, _CONTEXT + WINDOW)[::WINDOW]
    nothing = np.zeros((1, 1, 128), np.float32)
    state, parts = {"h": nothing, "c": nothing}, []
    for first in range(0, len(windows), _WINDOWS_AT_ONCE):
        inputs = {"input": windows[first : first + _WINDOWS_AT_ONCE].copy()} | state
        part, state["h"], state["c"] = _silero().run(None, inputs)
        parts.append(part)
    return np.concatenate(parts)


def speech_spans(samples: Samples) -> list[Span]:
    # Silero misses more of a quiet recording.
    samples = samples * np.float32(min(30, 0.7 / (np.abs(samples).max() + 1e-9)))
    scores = speech_scores(samples)
    found = [(a, b) for a, b in runs(scores > _EDGE_SCORE, 1) if scores[int(a) : int(b)].max() > _PEAK_SCORE]
    # Silero rises late, falls late and bridges short pauses, so look a little earlier and keep only what is audible.
    levels = levels_db(samples)
    times = (np.arange(len(levels)) + 0.5) * LEVEL_FRAME_S
    heard = within(times, [((a - 1) * WINDOW_S, b * WINDOW_S) for a, b in found])
    if not heard.any():
        return []
    loud = np.percentile(levels[heard], 95)
    floor = np.clip(np.percentile(levels, 10) + 6, loud - _RANGE_DB, loud - _MIN_RANGE_DB)
    spans = merge(runs(heard & (levels > floor), LEVEL_FRAME_S), MIN_GAP_S)
    strengths = [np.percentile(levels[slice(*times.searchsorted(span))], 75) for span in spans]
    faint = max(strengths, default=0) - _FAINT_DB
    return [
        (start, end)
        for (start, end), strength in zip(spans, strengths, strict=True)
        if end - start >= _MIN_SPEECH_S and (end - start > _BRIEF_S or strength > faint)
    ]
