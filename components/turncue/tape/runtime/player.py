"""Clauses into sound, and how far the user has heard."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from turncue.core.clauses import CJK
from turncue.core.clock import Samples


class Position(NamedTuple):
    clause: int
    unheard: int  # characters


@dataclass
class _Clause:
    number: int
    text: str
    audio: Samples | None = None
    played: int = 0


class Player:
    """It has no clock of its own: whoever calls `play` moves it on."""

    def __init__(self, tts: Callable[[str], Samples]) -> None:
        self._tts, self._numbers, self._lock = tts, count(), threading.Lock()
        self._clauses: deque[_Clause] = deque()
        self.samples_played = self.clauses_played = self.clauses_dropped = 0

    @property
    def in_flight(self) -> int:
        return len(self._clauses)

    @property
    def samples_waiting(self) -> int:
        """Synthesised, and not yet played."""
        with self._lock:
            return sum(len(clause.audio) - clause.played for clause in self._clauses if clause.audio is not None)

    def dispatch(self, text: str) -> int:
        with self._lock:
            self._clauses.append(clause := _Clause(next(self._numbers), text))
        return clause.number

    def synthesise(self) -> None:
        """Gives every waiting clause its sound."""
        while True:
            with self._lock:
                clause = next((clause for clause in self._clauses if clause.audio is None), None)
            if clause is None:
                return
            clause.audio = self._tts(clause.text)

    def play(self, size: int) -> Samples:
        """The next samples, and silence where none are ready."""
        sound, filled = np.zeros(size, np.float32), 0
        with self._lock:
            while filled < size and self._clauses and (audio := (clause := self._clauses[0]).audio) is not None:
                part = audio[clause.played : clause.played + size - filled]
                sound[filled : filled + len(part)] = part
                filled, clause.played = filled + len(part), clause.played + len(part)
                if clause.played == len(audio):
                    self._clauses.popleft()
                    self.clauses_played += 1
            self.samples_played += filled
        return sound

    def position(self) -> Position | None:
        """TTS gives no word times, so the share of its sound stands for the share of its text, in whole words."""
        with self._lock:
            if not self._clauses:
                return None
            clause, heard = self._clauses[0], 0
            if clause.played and clause.audio is not None:
                heard = len(clause.text) * clause.played // len(clause.audio)
        if not CJK.search(clause.text):
            heard = max(0, clause.text.rfind(" ", 0, heard + 1))
        return Position(clause.number, len(clause.text) - heard)

    def drop_after(self, number: int) -> None:
        """-1 drops all, and stops the sound at once."""
        with self._lock:
            kept = deque(clause for clause in self._clauses if clause.number <= number)
            self._clauses, self.clauses_dropped = kept, self.clauses_dropped + len(self._clauses) - len(kept)
