import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from operator import attrgetter
from typing import Unpack

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from turncue.audio.pcm import Chunk, Encoding
from turncue.bundle import DetectorManifest, Ref, read_as, resolve
from turncue.core.clock import SAMPLE_RATE
from turncue.core.device import DeviceName
from turncue.core.errors import ModelFailure, TurncueError
from turncue.core.runtime import fork_safe_lock
from turncue.core.states import QUESTIONS, State, probe
from turncue.streaming.controls import Changes, Settings
from turncue.streaming.engine import Engine
from turncue.streaming.events import Event, Frame, FrameProbabilities
from turncue.streaming.lanes import Lanes
from turncue.streaming.sleep import loudness
from turncue.streaming.stream import Stream, check_options

# Each probability answers one question. Asked whether to leave Silence, the model is a voice activity detector.
_ANSWERS = {
    "p_speech": (State.SILENCE, State.LISTEN),
    "p_end": (State.LISTEN, State.SUBMIT),
    "p_accept": (State.SUBMIT, State.ACCEPT),
    "p_interrupt": (State.LISTEN, State.INTERRUPT),
    "p_backchannel": (State.LISTEN, State.BACKCHANNEL),
    "p_not_addressed": (State.SUBMIT, State.REJECT_UNADDRESSED),
}
_P_END, _P_BACKCHANNEL = map(FrameProbabilities._fields.index, ("p_end", "p_backchannel"))


class Detector:
    """One copy of a model, shared by any number of streams and threads."""

    def __init__(self, engine: Engine, manifest: DetectorManifest, reach_steps: int | None) -> None:
        """`reach_steps` is how far back the network can hear, if that is bounded."""
        self.engine, self.manifest, self._reach_steps = engine, manifest, reach_steps
        self._probes = np.array(
            [[probe(state, playback) for state in QUESTIONS] for playback in (False, True)], np.int64
        )
        answers = [_ANSWERS[name] for name in FrameProbabilities._fields[:-1]]
        self._answers = np.array([probe(asked) * len(State) + answer for asked, answer in answers])
        self._lock = fork_safe_lock()
        self._released: deque[int] = deque()

    @classmethod
    def load(cls, ref: Ref = None, *, threads: int = 1, device: DeviceName | None = None) -> "Detector":
        """`ref` is a bundle folder, an s3:// URI or an MLflow URI. Naming a `device` runs the model in torch."""
        folder = resolve(ref)
        return read_as(DetectorManifest, folder).load_detector(folder, threads, device)

    def stream(
        self,
        sample_rate: int = SAMPLE_RATE,
        *,
        encoding: Encoding = "pcm16",
        offset: float = 0.0,
        frames: bool = False,
        **settings: Unpack[Changes],
    ) -> Stream:
        """`encoding` is that of bytes, `offset` starts the clock, and `frames` adds a `Frame` for every step.

        The `settings` are those of `Stream.update`.
        """
        check_options(sample_rate, encoding, offset)
        checked = Settings().changed(settings)
        return Stream(self, int(sample_rate), encoding=encoding, settings=checked, offset=offset, frames=frames)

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
        """Run the audio that `streams` have been fed. If that fails or is interrupted, they are closed."""
        try:
            return self._advance(streams, max_steps)
        except BaseException:
            for stream in streams:
                stream.abandon()  # it may be left in the middle of a step
            raise

    def _advance(self, streams: Sequence[Stream], max_steps: float) -> list[list[Event | Frame]]:
        events: dict[Stream, list[Event | Frame]] = {stream: [] for stream in streams}
        last_step = {stream: stream.steps + max_steps for stream in streams}
        awake = sorted(filter(attrgetter("is_open"), streams), key=attrgetter("slot"))
        while awake:
            if len(awake) == 1 and max_steps == np.inf and awake[0].can_run_ahead:
                events[awake[0]] += self._run_ahead(awake[0])
            for stream in awake:
                events[stream] += stream.doze(last_step[stream])
            if awake := [stream for stream in awake if stream.unheard]:
                audio = np.array([stream.unheard.popleft() for stream in awake])
                for stream, answers in zip(awake, self._hear(awake, audio), strict=True):
                    events[stream] += stream.heard(answers)
        return list(events.values())

    def take_slot(self) -> tuple[int, Callable[[], None]]:
        """A slot, and what gives it back."""
        with self._lock:
            self._reclaim()
            slot = self.engine.slots.acquire()
        return slot, partial(self._give_back, slot)

    def _give_back(self, slot: int) -> None:
        """Never waits for the lock, since the garbage collector may call it anywhere."""
        self._released.append(slot)
        if self._lock.acquire(blocking=False):
            try:
                self._reclaim()
            finally:
                self._lock.release()

    def _reclaim(self) -> None:
        while self._released:
            self.engine.slots.release(self._released.pop())

    @property
    def open_streams(self) -> int:
        return self.engine.slots.in_use - len(self._released)

    def _hear(self, streams: Sequence[Stream], audio: np.ndarray, overlap: bool = True) -> list[list[float]]:
        """Each stream's six probabilities. Without `overlap`, the network is never told that the agent speaks."""
        slots, in_overlap = np.array([(stream.slot, overlap and stream.in_overlap) for stream in streams]).T
        answers = []
        for first in range(0, len(streams), self.engine.batch_size):
            batch = slice(first, first + self.engine.batch_size)
            answers += self._run(slots[batch], audio[batch], self._probes[in_overlap[batch]]).tolist()
        return answers

    def _run_ahead(self, stream: Stream) -> list[Event | Frame]:
        """A backlog that is long enough to gain from lanes."""
        lanes = Lanes.plan(stream.waiting_steps, self._reach_steps, self.engine.batch_size)
        steps = self._run_lanes(stream, lanes).tolist() if len(lanes.starts) > 1 else []
        return [output for step in steps for output in stream.decide(FrameProbabilities._make(step))]

    def _run_lanes(self, stream: Stream, lanes: Lanes) -> np.ndarray:
        """The probabilities of every step that one stream has waiting."""
        heard = stream.take(stream.waiting_steps)
        resampler, state, starts = stream.resampler, self.engine.slots, np.array(lanes.starts)
        steps = sliding_window_view(heard, resampler.history + resampler.step_samples)[:: resampler.step_samples]
        with ExitStack() as borrowed:
            taken = [self.take_slot() for _ in starts]
            for _, release in taken:
                borrowed.callback(release)
            slots, probes = np.sort([slot for slot, _ in taken]), self._probes[np.zeros_like(starts)]
            with self._lock:
                state.positions[slots] = state.positions[stream.slot] + starts
                state.copy(stream.slot, slots[0])
            probabilities = np.empty((len(steps), len(FrameProbabilities._fields)))
            # Where lanes overlap, the one that is still warming up comes first and is overwritten.
            for step in range(lanes.length):
                audio = resampler(steps[starts + step])
                levels = list(map(loudness, audio))
                probabilities[starts + step] = np.column_stack([self._run(slots, audio, probes), levels])
            with self._lock:
                state.copy(slots[-1], stream.slot)
        return probabilities

    def _run(self, slots: np.ndarray, audio: np.ndarray, probes: np.ndarray) -> np.ndarray:
        with self._lock:
            try:
                answers = self.engine.step(slots, audio, probes).reshape(len(slots), -1)
            except Exception as error:
                raise ModelFailure(f"{self.manifest.name}: {' '.join(str(error).split())}") from error
            self._reclaim()
        if math.isnan(answers.sum()):
            raise ModelFailure(f"{self.manifest.name}: its probabilities are NaN")
        probabilities = answers.take(self._answers, axis=1)
        probabilities[:, _P_END] += probabilities[:, _P_BACKCHANNEL]
        return probabilities


_LOADING = fork_safe_lock()
_load_once = cache(Detector.load)


def bundled_detector() -> Detector:
    """One copy for the whole process, however many calls begin at once."""
    with _LOADING:
        return _load_once()
