"""A live conversation: STT, the policy and TTS, each on a thread of its own."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from random import Random
from typing import Any, Self

import numpy as np

from turncue.core.clock import SAMPLE_RATE, STEP_S, STEP_SAMPLES, Samples
from turncue.core.errors import TurncueError
from turncue.tape.config import SpeechConfig
from turncue.tape.format.entries import SILENCE, Entry, Kind, Token, user
from turncue.tape.runtime.control import Controller, OnEntry
from turncue.tape.runtime.perception import Silence, SpanFinder, Speech
from turncue.tape.runtime.player import Player
from turncue.tape.runtime.policy import DialoguePolicy, TapeModel, TapePolicy
from turncue.tape.runtime.readers import Reader, load_reader

_MAX_WAITING_TASKS = 500
_LAST_REPLY_S, _LAST_TURN_S = 3, 120

Message = dict[str, Any]


class Conversation:
    """Its clock is the user's audio: for each sample that comes in, one of the agent's goes out."""

    def __init__(
        self,
        policy: DialoguePolicy,
        reader: Reader,
        tts: Callable[[str], Samples],
        config: SpeechConfig,
        on_message: Callable[[Message], None],
        on_settled: OnEntry = lambda _: None,
    ) -> None:
        self._reader, self._on_message = reader, on_message
        self._finder, self.player = SpanFinder(reader.reads_unfinished), Player(tts)
        self._newest: Speech | Silence | None = None
        self.controller = Controller(policy, self.player, config, self._decided, on_settled)
        self._threads = {name: ThreadPoolExecutor(1, name) for name in ("stt", "policy", "tts")}
        self._tasks: list[Future[None]] = []
        self._lock, self._closed = threading.Lock(), False
        self._samples, self._spoke_until, self._awaited_since = 0, list[float](), list[float]()

    @classmethod
    def of(cls, model: TapeModel, config: SpeechConfig, *callbacks: Any, seed: int = 0) -> Self:
        from turncue.corpus.synthesis.voices import load_voice

        say, style = load_voice(config.voice), Random(seed).getrandbits(32)

        def tts(text: str) -> Samples:
            # The same style for every clause. Piper would read what is in double brackets as phonemes.
            return say(text.replace("[", "(").replace("]", ")"), Random(style))

        policy = TapePolicy(model, config, seed)
        return cls(policy, load_reader(config, policy.perception), tts, config, *callbacks)

    @property
    def time(self) -> float:
        return round(self._samples / SAMPLE_RATE, 3)

    def hold(self, blocks: Iterable[Samples], instant: bool = False) -> Generator[tuple[Samples, Samples], None, None]:
        """The user's and the agent's audio, a step at a time, until the audio has ended and the agent has finished.

        It runs in real time. If `instant`, the clock instead waits for all work, so that work seems to take no time.
        """
        started = time.monotonic()
        try:
            for step in self._steps(blocks):
                if instant:
                    self._settle()
                else:
                    time.sleep(max(0, started + self.time - time.monotonic()))
                yield step, self._push(step)
        finally:
            self._close()

    def _steps(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        pending = np.zeros(0, np.float32)
        for block in blocks:
            pending = np.concatenate([pending, block])
            while len(pending) >= STEP_SAMPLES:
                step, pending = np.split(pending, [STEP_SAMPLES])
                yield step
        yield np.pad(pending, (0, STEP_SAMPLES - len(pending)))
        # The last words may still earn a reply, and one that has begun is finished.
        ended, idle_s = self.time, 0.0
        while self.time < ended + _LAST_TURN_S and (idle_s < _LAST_REPLY_S or self.controller.is_speaking):
            if all(task.done() for task in self._tasks):
                idle_s += STEP_S
            yield np.zeros(STEP_SAMPLES, np.float32)

    def _push(self, step: Samples) -> Samples:
        clauses, played = self.player.clauses_played, self.player.samples_played
        sound = self.player.play(len(step))
        if self.player.samples_played > played and self._awaited_since:
            self._say("first_audio", wait_s=round(self.time - self._awaited_since.pop(), 3))
        if self.player.clauses_played > clauses:
            self._start("policy", self._run_policy)
        self._samples += len(step)
        # Last, so that however quick the threads are, what a step holds cannot change that step's own sound.
        for found in self._finder.push(step):
            self._newest = found
            self._start("stt", partial(self._transcribe, found))
        if len(self._unfinished()) > _MAX_WAITING_TASKS:
            raise TurncueError("the models cannot keep up with the audio on this machine")
        return sound

    def _transcribe(self, found: Speech | Silence) -> None:
        if isinstance(found, Silence):
            self.controller.heard.append(SILENCE)
        # An unfinished span that had to wait is out of date.
        elif found.is_over or found is self._newest:
            if chunks := self._reader(found, self.controller.is_speaking):
                self._spoke_until[:] = [found.end]
            self.controller.heard.extend(map(user, chunks))
        self._start("policy", self._run_policy)

    def _run_policy(self) -> None:
        while not self._closed and self.controller.advance():
            pass

    def _decided(self, entry: Entry) -> None:
        if entry.kind is Kind.AGENT:
            self._start("tts", self.player.synthesise)
        if entry.kind is not Kind.TOKEN:
            if entry != SILENCE:
                self._say(entry.kind.name.lower(), text=entry.text)
        elif entry.text == Token.START_SPEAKING:
            self._awaited_since, self._spoke_until = self._spoke_until, []
        elif entry.text == Token.YIELD:
            self._say("interrupted")

    def _say(self, kind: str, **fields: Any) -> None:
        self._on_message({"type": kind, "time": self.time, **fields})

    def _start(self, thread: str, work: Callable[[], None]) -> None:
        with self._lock:
            if not self._closed:
                self._tasks.append(self._threads[thread].submit(work))

    def _unfinished(self) -> list[Future[None]]:
        """Raises what any finished task raised."""
        with self._lock:
            for task in [task for task in self._tasks if task.done()]:
                self._tasks.remove(task)
                task.result()
            return list(self._tasks)

    def _settle(self) -> None:
        while tasks := self._unfinished():
            wait(tasks)

    def _close(self) -> None:
        with self._lock:
            self._closed = True
        list(self._finder.close())
        for thread in self._threads.values():
            thread.shutdown(cancel_futures=True)
