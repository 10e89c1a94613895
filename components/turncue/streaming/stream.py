"""One call's audio, on its way to events."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack, get_args

import numpy as np

from turncue.audio.pcm import Chunk, Encoding, decode_chunk
from turncue.audio.resample import resampler_for
from turncue.core.clock import STEP_S, Samples
from turncue.core.errors import TurncueError
from turncue.streaming.controls import Changes, Settings, StreamControls
from turncue.streaming.events import Event, Frame, FrameProbabilities
from turncue.streaming.machine import TurnMachine
from turncue.streaming.sleep import SleepGate, loudness

if TYPE_CHECKING:
    from turncue.streaming.detector import Detector


_SAMPLE_BYTES = np.dtype(np.float32).itemsize


def check_options(sample_rate: float, encoding: Encoding, offset: float) -> None:
    if sample_rate != int(sample_rate):
        raise TurncueError(f"the sample rate must be a whole number, not {sample_rate!r}")
    if encoding not in get_args(Encoding):
        raise TurncueError(f"encoding must be one of {', '.join(get_args(Encoding))}, not {encoding!r}")
    if not (math.isfinite(offset) and offset >= 0):
        raise TurncueError(f"offset must be 0 or more seconds, not {offset}")


class Stream(StreamControls):
    """Made by `Detector.stream`. Set `playback` while the agent speaks; it applies from the step under way."""

    __slots__ = (
        *("detector", "resampler", "machine", "slot", "steps", "unheard", "_gate", "_encoding", "_offset", "_frames"),
        *("_pending", "_partial_sample", "_samples", "_level_db", "_release", "_settings"),
    )

    def __init__(
        self,
        detector: "Detector",
        sample_rate: int,
        *,
        encoding: Encoding,
        settings: Settings,
        offset: float,
        frames: bool,
    ) -> None:
        super().__init__(sample_rate)
        self.detector, self._encoding, self._offset, self._frames = detector, encoding, offset, frames
        self.resampler, self.machine = resampler_for(sample_rate), TurnMachine(settings.policies(detector.manifest)[0])
        self._apply(settings)
        self._gate = SleepGate(sleep) if (sleep := detector.manifest.sleep) else None
        self._pending = bytearray(_SAMPLE_BYTES * self.resampler.history)  # it grows and shrinks without being copied
        self._partial_sample = b""
        self._samples = 0
        self.steps = 0  # decided so far
        self.unheard = deque[Samples]()  # what the network must hear before the next step can be decided
        self._level_db = 0.0  # of that step
        self.slot, release = detector.take_slot()
        # A stream that is dropped without `close` still gives its slot back.
        self._release = weakref.finalize(self, release)

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()  # nobody is left to hear its last events

    @property
    def settings(self) -> Settings:
        return self._settings if self.machine.answer else self._settings._replace(expect=None)

    def update(self, **changes: Unpack[Changes]) -> None:
        self._apply(self.settings.changed(changes))

    def _apply(self, settings: Settings) -> None:
        self.machine.follow(*settings.policies(self.detector.manifest), keep_answer=settings.keep_expect)
        self._settings = settings

    def push(self, chunk: Chunk) -> list[Event | Frame]:
        """Take an int16 or float array, or bytes in the stream's encoding, of any length."""
        self.feed(chunk)
        return self.detector.advance([self])[0] if self.waiting_steps else []

    def close(self) -> list[Event | Frame]:
        """End the stream, and any turn that is still open."""
        if not self.is_open:
            return []
        events = self.detector.advance([self])[0]
        self.abandon()
        return [*events, *self.machine.close(round(self._offset + self.seconds, 6), self.playback)]

    def abandon(self) -> None:
        """End the stream without running what it has been fed."""
        self._release()

    def feed(self, chunk: Chunk) -> None:
        """Take audio without running the model, for a caller that will `advance` many streams together."""
        self.keep(*self.decode(chunk))

    def decode(self, chunk: Chunk) -> tuple[Samples, bytes]:
        """Changes nothing, so a chunk that is refused leaves the stream as it was."""
        if not self.is_open:
            raise TurncueError("this stream is closed")
        return decode_chunk(chunk, self._encoding, self._partial_sample)

    def keep(self, samples: Samples, partial_sample: bytes) -> None:
        self._pending += samples.tobytes()
        self._samples, self._partial_sample = self._samples + len(samples), partial_sample

    @property
    def is_open(self) -> bool:
        return self._release.alive

    @property
    def seconds(self) -> float:
        """Of audio fed so far."""
        return self._samples / self._sample_rate

    @property
    def waiting_steps(self) -> int:
        """How many whole steps have been fed and not yet run."""
        return self._samples // self.resampler.step_samples - self.steps

    @property
    def in_overlap(self) -> bool:
        """The playback state to probe the next step with."""
        return self.machine.in_overlap(self._playback)

    @property
    def can_run_ahead(self) -> bool:
        """No step can run early if its probes, or whether it runs at all, depend on the last one's answers."""
        return not (self._playback or self._gate or self.unheard)

    def doze(self, last_step: float = math.inf) -> list[Event | Frame]:
        """Decide the waiting steps that need no network. The first that needs it is left in `unheard`."""
        outputs: list[Event | Frame] = []
        gate = self._gate
        while not self.unheard and self.waiting_steps and self.steps < last_step:
            audio = self.resampler(self.take(1)[None])[0]
            self._level_db = loudness(audio)
            if gate is None:
                self.unheard.append(audio)
            elif gate.passes(self._level_db, self.machine.in_turn):
                self.unheard += (*gate.missed, audio)
                gate.missed.clear()
            else:
                outputs += self.decide(gate.slept(audio, self._level_db))
        return outputs

    def heard(self, answers: Sequence[float]) -> list[Event | Frame]:
        """Take the network's answers to what it last took from `unheard`. Steps that it caught up on decide nothing."""
        if self.unheard:
            return []
        probabilities = FrameProbabilities._make((*answers, self._level_db))
        if self._gate:
            self._gate.heard(probabilities)
        return self.decide(probabilities)

    def take(self, steps: int) -> Samples:
        """The next steps' samples, after the history that the resampler needs. Each step must then be decided."""
        size, history = _SAMPLE_BYTES * steps * self.resampler.step_samples, _SAMPLE_BYTES * self.resampler.history
        if self.waiting_steps > steps:
            heard = self._pending[: history + size]
            del self._pending[:size]
        else:
            heard, self._pending = self._pending, self._pending[size:]
        return np.frombuffer(heard, np.float32, (history + size) // _SAMPLE_BYTES)

    def decide(self, probabilities: FrameProbabilities) -> list[Event | Frame]:
        self.steps += 1
        time = round(self._offset + self.steps * STEP_S, 6)
        events = self.machine.step(time, probabilities, self._playback)
        return [Frame(time, self.machine.state.name.lower(), probabilities), *events] if self._frames else [*events]
