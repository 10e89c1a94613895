"""Tapes into the rows that a model is trained and scored on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator
from pydantic import TypeAdapter
from pydantic.dataclasses import dataclass

from turncue.tape.config import TapeFormat
from turncue.tape.data.chat_overlaps import with_overlaps
from turncue.tape.data.dataset import Origin, StoredTape
from turncue.tape.data.spoken_chats import as_spoken
from turncue.tape.format.entries import SILENCE, Kind, Tape, Token, joined, token
from turncue.tape.format.words import by_word
from turncue.tape.vocabulary import Target, Vocabulary
from turncue.training.records import Folder, mapped_array

_MAX_OPENING_SILENCES = 8
_SILENCES_BEFORE_A_TURN = (5 / 9, 3 / 9, 1 / 9)


@dataclass(frozen=True)
class Rows:
    """One source's rows in one file, with its counts from before windowing."""

    file: str
    source: str
    origin: Origin
    split: str
    count: int
    transitions: list[int]
    responses: int


def with_random_silences(tape: StoredTape, rng: Generator) -> Tape:
    quiet = [SILENCE, token(Token.CONTINUE_LISTENING)]
    if tape.origin == "call":
        return joined(quiet * int(rng.integers(_MAX_OPENING_SILENCES + 1)) + tape.entries)
    entries: Tape = []
    for entry in tape.entries:
        if entry.kind is Kind.USER and entries[-1:] in ([], [token(Token.FINISH)]):
            entries += quiet * int(rng.choice(3, p=_SILENCES_BEFORE_A_TURN))
        entries.append(entry)
    return entries


def _as_read(tape: StoredTape, form: TapeFormat, rng: Generator | None) -> Tape:
    """Only with `rng`, for training, is anything added to it."""
    is_chat = tape.origin == "chat"
    if is_chat and form.perception == "word":
        spoken = as_spoken(tape.entries, form.chat_overlaps, rng) if rng and form.chat_overlaps else None
        tape = tape._replace(entries=spoken or by_word(tape.entries))
    if not rng:
        return tape.entries
    entries = with_random_silences(tape, rng)
    return with_overlaps(entries, form.chat_overlaps, rng) if is_chat and form.perception == "pause" else entries


def windows(encoded: np.ndarray, vocabulary: Vocabulary) -> Iterator[np.ndarray]:
    room = vocabulary.room
    prompt, end = ([(one, Target.NONE) for one in part] for part in (vocabulary.prompt, [vocabulary.end]))
    stride = 7 * room // 8
    for first in range(0, max(1, len(encoded) - room + stride), stride):
        yield np.concatenate([prompt, encoded[first : first + room], end], dtype=np.int32)


def packed(pieces: Iterable[np.ndarray], size: int) -> np.ndarray:
    """Whole windows, in order, in rows of `size`. Padding is no target."""
    rows: list[np.ndarray] = []
    used = size
    for piece in pieces:
        if used + len(piece) > size:
            rows.append(np.zeros((size, 2), np.int32))
            used = 0
        rows[-1][used : (used := used + len(piece))] = piece
    return np.stack(rows)


def write_rows(
    tapes: Iterable[StoredTape], split: str, vocabulary: Vocabulary, rng: Generator, stem: Path
) -> list[Rows]:
    by_source = defaultdict(list)
    for tape in tapes:
        entries = _as_read(tape, vocabulary.form, rng if split == "train" else None)
        by_source[tape.source, tape.origin].append(vocabulary.encode(entries))
    written = []
    for number, ((source, origin), encoded) in enumerate(by_source.items()):
        rows = packed((window for one in encoded for window in windows(one, vocabulary)), vocabulary.form.window)
        np.save(path := stem.with_name(f"{stem.name}-{number}.npy"), rows)
        tokens, targets = np.concatenate(encoded).T
        counts = Counter(tokens[targets == Target.TRANSITION].tolist())
        transitions = [counts[one] for one in vocabulary.transitions.values()]
        responses = int((targets == Target.RESPONSE).sum())
        written.append(Rows(path.name, source, origin, split, len(rows), transitions=transitions, responses=responses))
    return written


class Source:
    """All of one source's rows in one split, each read when it is asked for."""

    def __init__(self, folder: Folder, parts: list[Rows]) -> None:
        self.name, self.origin = parts[0].source, parts[0].origin
        self.transitions = np.sum([part.transitions for part in parts], axis=0)
        self._arrays = [mapped_array(folder / part.file) for part in parts]
        self._firsts = np.cumsum([0, *(part.count for part in parts)])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, index: int) -> np.ndarray:
        part = self._firsts.searchsorted(index, "right") - 1
        return self._arrays[part][index - self._firsts[part]].astype(np.int64)

    def resampled(self, count: int, rng: Generator) -> np.ndarray:
        """Whole repeats, and a random remainder."""
        return np.resize(rng.permutation(len(self)), count)


def sources_in(folder: Folder, listed: Iterable[object], split: str) -> list[Source]:
    by_source = defaultdict(list)
    for rows in TypeAdapter(list[Rows]).validate_python(listed):
        if rows.split == split:
            by_source[rows.source, rows.origin].append(rows)
    return [Source(folder, parts) for parts in by_source.values()]
