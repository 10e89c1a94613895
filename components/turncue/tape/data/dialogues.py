"""Calls and chats as they are read, before they become tapes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from turncue.core.clauses import has_words
from turncue.core.errors import TurncueError
from turncue.tape.format.events import Chunk, ticks

MAX_CALL_S = 6 * 3600
_REPAIRED_TICKS = 5000
USER_NAMES = ("user", "human", "customer", "caller", "client")
AGENT_NAMES = ("agent", "assistant", "gpt", "chatgpt", "bot", "model")
# Transcribers' marks in Switchboard, Fisher and PriMock57, and what is kept of each.
_MARKS = [
    (r"\[mn\]", "mhm"),
    (r"\[laughter-(\S+)\]", r"\1"),
    (r"\[([^\s/\]]+)/\S+\]", r"\1"),  # a slip of the tongue, and the word that was meant
    (r"-\[[\w']+\]|\[[\w']+\]-", ""),  # the unspoken part of a word
    (r"(?<!\S)[\w']+-(?!\S)", ""),  # a word that was broken off
    (r"\[[A-Za-z _-]+\]|\(\(|\)\)|[{}]|_\d\b", ""),
    (r"</?(?:UNSURE|[be]_aside)>|<\w+/>", " "),
]
_IS_MARKED = re.compile(r"[\[(<{_]|-(?!\S)")


class Message(NamedTuple):
    is_user: bool
    text: str


@dataclass(frozen=True)
class Chat:
    id: str
    messages: list[Message]


@dataclass(frozen=True)
class Call:
    id: str
    sides: dict[str, list[Chunk]]
    audio: dict[str, tuple[Path, int]] = field(default_factory=dict)  # each side's file and channel

    def roles(self) -> tuple[str, str]:
        """The user's side and the agent's. Unless their names say, the user is whoever speaks first."""
        if len(self.sides) != 2:
            speakers = ", ".join(self.sides) or "nobody"
            raise TurncueError(f"a call has words from two speakers, and this has them from {speakers}")
        first, second = sorted(self.sides, key=lambda name: (self.sides[name][0].start, name))
        return (second, first) if first.lower() in AGENT_NAMES or second.lower() in USER_NAMES else (first, second)


def cleaned(text: str) -> str:
    if _IS_MARKED.search(text):
        for pattern, kept in _MARKS:
            text = re.sub(pattern, kept, text)
    return " ".join(text.split())


def chunks_of(timed: Iterable[tuple[float, float, str]]) -> list[Chunk]:
    """One side's words or utterances: cleaned, in order, and each with some length."""
    found = []
    for start, end, marked in timed:
        if not (0 <= start <= MAX_CALL_S and 0 <= end <= MAX_CALL_S):
            raise TurncueError(f"{start} to {end} is not within {MAX_CALL_S // 3600} hours; times are in seconds")
        if has_words(text := cleaned(marked)):
            found.append(Chunk(ticks(start), ticks(end), text))
    found.sort(key=lambda chunk: chunk.start)
    for index, (start, end, kept) in enumerate(found):
        if end <= start:
            room = found[index + 1].start - start if index + 1 < len(found) else 0
            found[index] = Chunk(start, start + min(room or _REPAIRED_TICKS, _REPAIRED_TICKS), kept)
    return found
