"""The user's audio as spans of speech, and marks for the silence between them."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from turncue.core.clock import STEP_S, STEP_SAMPLES, Samples
from turncue.streaming.detector import bundled_detector
from turncue.streaming.events import Frame
from turncue.tape.format.entries import SILENCE_S

_OPENS, _CLOSES = 0.5, 0.35
_PAUSE_STEPS = 3  # the detector has no hangover, and this is nearest the 0.2 s that parts chunks in transcripts
_LEAD_STEPS, _FEWEST_STEPS, _MOST_STEPS = 2, 2, 250
_FIRST_READING_STEPS, _READING_STEPS = 4, 3
_LEAST_GROWTH = 1 / 8  # between readings, which cost more as a span grows
_SILENCE_STEPS = round(SILENCE_S / STEP_S)


class Speech(NamedTuple):
    start: float
    end: float
    samples: Samples
    is_over: bool = True


class Silence(NamedTuple):
    end: float


class SpanFinder:
    """With `unfinished` it also gives each span as it grows, and as soon as a pause begins."""

    def __init__(self, unfinished: bool = False) -> None:
        self._gives_unfinished, self._next_reading = unfinished, 0
        self._stream = bundled_detector().stream(frames=True)
        self._undecided = np.zeros(0, np.float32)
        self._steps: deque[Samples] = deque()
        self._start: float | None = None
        self._quiet, self._time = 0, 0.0

    @property
    def hears_speech(self) -> bool:
        return self._start is not None

    def push(self, samples: Samples) -> Iterator[Speech | Silence]:
        self._undecided = np.concatenate([self._undecided, samples])
        for frame in self._stream.push(samples):
            if isinstance(frame, Frame):
                step, self._undecided = np.split(self._undecided, [STEP_SAMPLES])
                yield from self._take(step, frame)

    def close(self) -> Iterator[Speech]:
        self._stream.abandon()
        yield from self._finish()

    def _take(self, step: Samples, frame: Frame) -> Iterator[Speech | Silence]:
        self._steps.append(step)
        self._time, is_speech = frame.time, frame.beliefs.p_speech >= (_CLOSES if self.hears_speech else _OPENS)
        self._quiet = 0 if is_speech else self._quiet + 1
        if is_speech and not self.hears_speech:
            self._start, self._next_reading = frame.time - STEP_S, len(self._steps) - 1 + _FIRST_READING_STEPS
        if self._quiet >= _PAUSE_STEPS or len(self._steps) >= _MOST_STEPS:
            yield from self._finish()
        elif self._gives_unfinished and (self._quiet == 1 or (is_speech and len(self._steps) >= self._next_reading)):
            self._next_reading = len(self._steps) + max(_READING_STEPS, int(_LEAST_GROWTH * len(self._steps)))
            yield from self._span(is_over=False)
        while not self.hears_speech and len(self._steps) > _LEAD_STEPS:
            self._steps.popleft()
        if self._quiet and self._quiet % _SILENCE_STEPS == 0:
            yield Silence(frame.time)

    def _finish(self) -> Iterator[Speech]:
        yield from self._span(is_over=True)
        self._start = None

    def _span(self, is_over: bool) -> Iterator[Speech]:
        start, end = self._start, round(self._time - self._quiet * STEP_S, 3)
        if start is not None and round((end - start) / STEP_S) >= _FEWEST_STEPS:
            yield Speech(max(0.0, start), end, np.concatenate(self._steps), is_over)
