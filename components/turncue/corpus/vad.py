"""Speech spans for data that has none: Silero VAD finds them, and the signal's level sharpens their edges."""

from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from turncue.audio.spans import LEVEL_FRAME_S, levels_db, merge, runs
from turncue.clock import SAMPLE_RATE, Samples, Span
from turncue.corpus.schema import MIN_PAUSE_S
from turncue.runtime import onnx_session, packaged_file

_WINDOW, _CONTEXT = 512, 64
_WINDOW_S = _WINDOW / SAMPLE_RATE
_SURE, _STILL = 0.5, 0.35
_MAX_TRIM_S = 0.2
# A brief sound this far below the talker is a breath or a click, and would turn a true end into a hold.
_FAINT_DB, _BRIEF_S = 20, 0.4


@cache
def _silero() -> Any:
    return onnx_session(packaged_file("silero_vad", "data/silero_vad_16k_sequence.onnx", "silero-vad"))


def speech_spans(samples: Samples) -> list[Span]:
    # Silero misses more of a quiet recording.
    samples = samples * np.float32(min(30, 0.7 / (np.abs(samples).max() + 1e-9)))
    padded = np.pad(samples, (_CONTEXT, -len(samples) % _WINDOW))
    windows = sliding_window_view(padded, _CONTEXT + _WINDOW)[::_WINDOW]
    nothing = np.zeros((1, 1, 128), np.float32)
    scores = _silero().run(None, {"input": np.ascontiguousarray(windows), "h": nothing, "c": nothing})[0]
    found = [(a, b) for a, b in runs(scores > _STILL, 1) if scores[int(a) : int(b)].max() > _SURE]
    levels = levels_db(samples)
    spans = merge((_sharpened(levels, a * _WINDOW_S, b * _WINDOW_S) for a, b in found), 1.5 * MIN_PAUSE_S)
    peaks = [levels[_frame(start) : _frame(end)].max(initial=-100) for start, end in spans]
    return [
        (start, end)
        for (start, end), peak in zip(spans, peaks, strict=True)
        if end > start and (end - start > _BRIEF_S or peak > max(peaks) - _FAINT_DB)
    ]


def _frame(seconds: float) -> int:
    return round(seconds / LEVEL_FRAME_S)


def _sharpened(levels: np.ndarray, start: float, end: float) -> Span:
    """Silero rises late and falls late, so look a little earlier, and drop the quiet frames at both edges."""
    first, last = max(0, _frame(start - _WINDOW_S)), min(len(levels), _frame(end))
    floor = max(np.percentile(levels, 10) + 6, levels.max() - 42)
    loud = first + np.flatnonzero(levels[first:last] > floor)
    if len(loud):
        first, last = min(loud[0], first + _frame(_MAX_TRIM_S)), max(loud[-1] + 1, last - _frame(_MAX_TRIM_S))
    return float(first * LEVEL_FRAME_S), float(last * LEVEL_FRAME_S)
