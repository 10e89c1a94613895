import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from turncue.audio.pcm import Chunk, Encoding
from turncue.bundle import STEP, Manifest, Ref, read_manifest, resolve
from turncue.clock import SAMPLE_RATE
from turncue.device import DeviceName
from turncue.errors import TurncueError
from turncue.runtime import require_extra
from turncue.states import QUESTIONS, State, probe
from turncue.streaming.engine import Engine, OnnxEngine
from turncue.streaming.events import Beliefs, Event, Frame
from turncue.streaming.policy import Eagerness
from turncue.streaming.stream import Stream

# Larger batches gain nothing on a CPU, and their activations no longer fit its cache.
_MAX_BATCH = 64


class Detector:
    """One copy of a model, shared by any number of streams and threads."""

    def __init__(self, engine: Engine, manifest: Manifest) -> None:
        self.manifest, self._engine = manifest, engine
        self._probes = np.array(
            [[probe(state, playback) for state in QUESTIONS] for playback in (False, True)], np.int64
        )
        self._lock = threading.Lock()
        self._released: deque[int] = deque()

    @classmethod
    def load(cls, ref: Ref = None, *, threads: int = 1, device: DeviceName | None = None) -> "Detector":
        """`ref` is a bundle folder, an s3:// URI or an MLflow URI. Naming a `device` runs the model in torch."""
        folder = resolve(ref)
        manifest = read_manifest(folder)
        if device is None and STEP in manifest.files:
            return cls(OnnxEngine(folder, manifest, threads), manifest)
        require_extra("train", "running a model in torch")
        from turncue.streaming.torch_engine import TorchEngine

        return cls(TorchEngine(folder, manifest, device or "auto"), manifest)

    def stream(
        self,
        sample_rate: int = SAMPLE_RATE,
        *,
        eagerness: Eagerness = "medium",
        encoding: Encoding = "pcm16",
        offset: float = 0.0,
        frames: bool = False,
    ) -> Stream:
        """`encoding` is that of bytes, `offset` starts the clock, and `frames` adds a `Frame` for every step."""
        if eagerness not in self.manifest.thresholds:
            raise TurncueError(f"eagerness must be one of {', '.join(self.manifest.thresholds)}, not {eagerness!r}")
        if sample_rate != int(sample_rate):
            raise TurncueError(f"the sample rate must be a whole number, not {sample_rate!r}")
        return Stream(self, int(sample_rate), encoding, self.manifest.thresholds[eagerness], offset, frames)

    def push_many(self, streams: Sequence[Stream], chunks: Sequence[Chunk]) -> list[list[Event | Frame]]:
        """Give each stream its chunk, and advance them together. If any chunk is refused, none is taken."""
        if len(streams) != len(chunks):
            raise TurncueError(f"{len(streams)} streams were given {len(chunks)} chunks")
        if len(set(streams)) != len(streams) or any(stream.detector is not self for stream in streams):
            raise TurncueError("each stream must come from this detector, and be given only once")
        for stream, decoded in [(stream, stream.decode(chunk)) for stream, chunk in zip(streams, chunks, strict=True)]:
            stream.keep(*decoded)
        return self.advance(streams)

    def advance(self, streams: Sequence[Stream], max_steps: float = np.inf) -> list[list[Event | Frame]]:
        """Run the audio that `streams` have been fed."""
        events: dict[Stream, list[Event | Frame]] = {stream: [] for stream in streams}
        waiting = sorted(streams, key=lambda stream: stream.slot)
        while max_steps > 0 and (waiting := [stream for stream in waiting if stream.ready]):
            max_steps -= 1
            for first in range(0, len(waiting), _MAX_BATCH):
                batch = waiting[first : first + _MAX_BATCH]
                for stream, beliefs in zip(batch, self._step(batch), strict=True):
                    events[stream] += stream.decide(beliefs)
        return list(events.values())

    def take_slot(self) -> tuple[int, Callable[[], None]]:
        """A slot, and what gives it back. That takes no lock, since the garbage collector may call it anywhere."""
        with self._lock:
            while self._released:
                self._engine.slots.release(self._released.pop())
            slot = self._engine.slots.acquire()
        return slot, partial(self._released.append, slot)

    @property
    def open_streams(self) -> int:
        return self._engine.slots.in_use - len(self._released)

    def _step(self, streams: Sequence[Stream]) -> list[Beliefs]:
        audio, playback = zip(*(stream.next_step() for stream in streams), strict=True)
        slots, probes = np.array([stream.slot for stream in streams]), self._probes[np.array(playback, np.intp)]
        with self._lock:
            probabilities = self._engine.step(slots, np.array(audio), probes)
        return [
            Beliefs(
                # Asked whether to leave Silence, the model is a voice activity detector.
                p_speech=silence[State.LISTEN],
                p_end=listen[State.SUBMIT] + listen[State.BACKCHANNEL],
                p_accept=submit[State.ACCEPT],
                p_interrupt=listen[State.INTERRUPT],
                p_backchannel=listen[State.BACKCHANNEL],
                p_not_addressed=submit[State.REJECT_UNADDRESSED],
            )
            for silence, listen, submit in probabilities.tolist()
        ]
