"""Lets the champion take over a call whose challenger fails."""

from collections import deque

import numpy as np

from turncue import Stream
from turncue.core.clock import Samples
from turncue.streaming.aio.replay import Outputs, ReplayBuffer, Step
from turncue.streaming.controls import Changes, Settings
from turncue_flows.serving.replica.models import Model
from turncue_flows.serving.replica.protocol import StreamOptions


class Standby:
    """All of such a call's events pass through `merge`, so its clock and its turns carry on across the change."""

    def __init__(self, champion: Model, options: StreamOptions) -> None:
        self.champion, self.has_taken_over = champion, False
        self.to_replay: deque[Step] = deque()
        self._options = options
        self._buffer = ReplayBuffer(options.sample_rate, options.offset, Settings().changed(options.changes()))
        self._step, self._partial_sample = 0, b""

    def keep(self, samples: Samples, partial_sample: bytes, answering: Stream) -> None:
        if not self.has_taken_over:
            self._buffer.add(samples, answering.playback)
            self._partial_sample = partial_sample

    def update(self, changes: Changes) -> None:
        if not self.has_taken_over:
            self._buffer.update(changes)

    def merge(self, outputs: Outputs, steps: int) -> Outputs:
        """`outputs` are those of the answering model's next `steps`."""
        self._step += steps
        return self._buffer.merge(outputs, self._step)

    def take_over(self, failed: Stream) -> Stream:
        """The champion's stream, which must be fed `to_replay` before anything new."""
        buffer, self.has_taken_over = self._buffer, True
        self._step = buffer.begin_session()
        self.to_replay += [*buffer.steps(self._step, buffer.fed), buffer.last_step(failed.playback)]
        options = self._options.model_copy(
            update={"offset": buffer.time_of(self._step), **buffer.first_settings._asdict()}
        )
        return self.champion.detector.stream(**options.for_stream())

    def replay_next(self, stream: Stream) -> None:
        self.to_replay.popleft().feed_to(stream)
        stream.keep(np.zeros(0, np.float32), self._partial_sample)  # the client's next message completes it
