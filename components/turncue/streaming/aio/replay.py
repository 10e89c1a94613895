"""What lets another model, or another connection, take a stream over in mid-call."""

from collections import deque
from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from turncue.audio.resample import resampler_for
from turncue.core.clock import STEP_S, Samples
from turncue.streaming.aio.continuity import Continuity
from turncue.streaming.controls import Changes, Settings
from turncue.streaming.events import Event, Frame
from turncue.streaming.stream import Stream

_MAX_DECIDED_STEPS = round(300 / STEP_S)  # kept of a turn that never closes
_SLACK_S = 1e-6

Outputs = list[Event | Frame]


class Step(NamedTuple):
    samples: Samples
    playback: bool
    changes: Changes | None  # made since the step before

    def feed_to(self, stream: Stream) -> None:
        stream.playback = self.playback
        if self.changes:
            stream.update(**self.changes)
        stream.keep(self.samples, b"")  # they were checked when they came


class ReplayBuffer:
    """Keeps each step for as long as a new session would need it, and makes one sequence of all sessions' events."""

    def __init__(self, sample_rate: int, offset: float, settings: Settings) -> None:
        self.settings = self.first_settings = settings  # for the next step, and before the first that is kept
        self._changes: Changes | None = None
        self.decided = 0  # steps, like `fed`
        self._rest = b""
        self._step_samples, self._offset = resampler_for(sample_rate).step_samples, offset
        self._steps: deque[Step] = deque()
        self._first = 0
        self._continuity = Continuity(offset)

    @property
    def fed(self) -> int:
        return self._first + len(self._steps)

    @property
    def decided_seconds(self) -> float:
        return max(self._continuity.decided, self._continuity.framed)

    def time_of(self, step: int) -> float:
        return round(self._offset + step * STEP_S, 6)

    @property
    def rest(self) -> Samples:
        """Of a step that is not whole yet."""
        return np.frombuffer(self._rest, np.float32)

    def add(self, samples: Samples, playback: bool) -> None:
        data, size = self._rest + samples.tobytes(), self._step_samples * samples.itemsize
        whole = len(data) - len(data) % size
        self._rest = data[whole:]
        for start in range(0, whole, size):
            step = np.frombuffer(data, np.float32, self._step_samples, start)
            self._steps.append(Step(step, playback, self._changes))
            self._changes = None

    def update(self, changes: Changes) -> None:
        before, self.settings = self.settings._asdict(), self.settings.changed(changes)
        # The same `expect` again is a change, since the session may have used it up.
        made = {
            name: value
            for name, value in self.settings._asdict().items()
            if name in changes and (name == "expect" or value != before[name])
        }
        self._changes = (self._changes or Changes()) | cast(Changes, made)

    def last_step(self, playback: bool) -> Step:
        return Step(self.rest, playback, self._changes)

    def steps(self, start: int, stop: int) -> list[Step]:
        return list(islice(self._steps, start - self._first, stop - self._first))

    def begin_session(self) -> int:
        """Returns the step from which the new session must hear."""
        self._continuity.begin_session()
        self._forget()
        self.decided = max(self.decided, self._first)  # a turn's close may have come without the mark after it
        return self._first

    def merge(self, outputs: Outputs, reached: int | None = None) -> Outputs:
        """What is to be passed on of the session's `outputs`, which are all that it has up to the step `reached`."""
        merged = [new for output in outputs for new in self._continuity.take(output)]
        if reached is not None:
            merged += self._continuity.reached(self.time_of(reached))
        for output in merged:
            if output.type == "turn_end":
                self._use_up_expect(output.time)
        if reached is not None:
            self.decided = max(self.decided, reached)
            self._forget()
        return merged

    def _use_up_expect(self, time: float) -> None:
        """As the session did. One that was set after `time` is for the next turn."""
        self._forget_until(time)
        settings = self.first_settings = self.first_settings.after_turn_end()
        for changes in filter(None, [*(step.changes for step in self._steps), self._changes]):
            settings = settings.changed(changes)
        self.settings = settings

    def _forget(self) -> None:
        self._forget_until(max(self._continuity.resume_at, self._offset + (self.decided - _MAX_DECIDED_STEPS) * STEP_S))

    def _forget_until(self, time: float) -> None:
        while self._steps and self.time_of(self._first) < time - _SLACK_S:
            if changes := self._steps.popleft().changes:
                self.first_settings = self.first_settings.changed(changes)
            self._first += 1
