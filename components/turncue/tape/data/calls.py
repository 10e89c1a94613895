"""Calls to tapes. With no audio, the transcript's own times stand in for STT."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice, pairwise

from turncue.core.clauses import clauses
from turncue.core.errors import TurncueError
from turncue.tape.config import CallConfig, Perception, SpeechConfig
from turncue.tape.data.dialogues import Call
from turncue.tape.data.punctuator import Punctuator
from turncue.tape.format.entries import SILENCE_S, Tape, fault_of
from turncue.tape.format.events import Chunk, Segment, segments_of, ticks, without_slight_overlaps
from turncue.tape.format.serialisation import tape_of
from turncue.tape.format.words import spoken_through

CHUNK_PAUSE_S, _TURN_PAUSE_S = 0.2, 1.0
_CLOSES_A_CLAUSE = re.compile(r"[,.?!;:\uff0c\u3002\uff01\uff1f](?!\S)")
_WORDS_PER_MARK = 40  # with fewer marks than this, text is taken to be unpunctuated


def call_tape(
    call: Call,
    config: CallConfig,
    speech: SpeechConfig,
    perception: Perception = "pause",
    punctuator: Punctuator | None = None,
) -> tuple[list[Segment], Tape]:
    user_side, agent_side = call.roles()
    if call.audio:
        from turncue.tape.data import recorded

        user = recorded.heard_sides(call, config.max_word_error_rate, speech, perception)[user_side]
    else:
        user = _as_recognised(call.sides[user_side]) if perception == "pause" else call.sides[user_side]
    if perception == "word":
        user = _by_word(user)
    agent = _in_clauses(call.sides[agent_side], config, punctuator)
    if config.trim_slight_overlaps:
        user = without_slight_overlaps(user, agent)
    segments = segments_of(list(_with_silences(user, max(chunk.end for chunk in agent))), agent)
    if fault := fault_of(tape := tape_of(segments)):
        raise TurncueError(f"its tape is not valid: {fault}")
    return segments, tape


def _as_recognised(chunks: Sequence[Chunk]) -> list[Chunk]:
    heard, pause = list(chunks[:1]), ticks(CHUNK_PAUSE_S)
    for chunk in chunks[1:]:
        if chunk.start - (last := heard[-1]).end < pause:
            heard[-1] = Chunk(last.start, max(last.end, chunk.end), f"{last.text} {chunk.text}")
        else:
            heard.append(chunk)
    return heard


def _by_word(chunks: Sequence[Chunk]) -> list[Chunk]:
    words = sorted(word for chunk in chunks for word in _shared(chunk, str(chunk.text).split()))
    inner = (
        word._replace(text=spoken_through(str(word.text))) if after.start - word.end < ticks(CHUNK_PAUSE_S) else word
        for word, after in pairwise(words)
    )
    return [*inner, *words[-1:]]


def _with_silences(chunks: Sequence[Chunk], until: int) -> Iterator[Chunk]:
    quiet_from, length = 0, ticks(SILENCE_S)
    for chunk in [*chunks, Chunk(until, until, None)]:
        yield from (Chunk(start, start + length, None) for start in range(quiet_from, chunk.start - length + 1, length))
        if chunk.text:
            yield chunk
        quiet_from = chunk.end


def is_punctuated(chunks: Sequence[Chunk]) -> bool:
    text = " ".join(str(chunk.text) for chunk in chunks)
    return _WORDS_PER_MARK * len(_CLOSES_A_CLAUSE.findall(text)) > text.count(" ")


def turns_of(chunks: Sequence[Chunk]) -> list[list[str]]:
    """One side's words, parted wherever it is silent for long enough to have ended a sentence."""
    turns: list[list[str]] = []
    for place, chunk in enumerate(chunks):
        if not place or chunk.start - chunks[place - 1].end >= ticks(_TURN_PAUSE_S):
            turns.append([])
        turns[-1] += str(chunk.text).split()
    return turns


def _in_clauses(chunks: Sequence[Chunk], config: CallConfig, punctuator: Punctuator | None) -> list[Chunk]:
    if is_punctuated(chunks):
        return [clause for chunk in chunks for clause in _shared(chunk, clauses(str(chunk.text)))]
    turns = turns_of(chunks)
    if config.punctuator:
        from turncue.tape.data import recorded

        marks = recorded.full_stop_marks([word for turn in turns for word in turn], config.punctuator)
    elif punctuator:
        marks = punctuator.marks(turns)
    else:
        return _by_pause(chunks)
    # With a line break after each mark, the clause splitter need not look for sentences again.
    marked = (word + (mark and f"{mark}\n") for word, mark in zip(chain(*turns), marks, strict=True))
    texts = (" ".join(islice(marked, len(str(chunk.text).split()))) for chunk in chunks)
    return [
        clause
        for chunk, text in zip(chunks, texts, strict=True)
        for clause in _shared(chunk._replace(text=text), text.splitlines(keepends=True))
    ]


def _by_pause(chunks: Sequence[Chunk]) -> list[Chunk]:
    """A line break after each pause tells the clause splitter to split there."""
    pause = ticks(CHUNK_PAUSE_S)
    marked = (b._replace(text=f"\n{b.text}") if b.start - a.end >= pause else b for a, b in pairwise(chunks))
    return [chunks[0], *marked]


def _shared(chunk: Chunk, parts: Sequence[str]) -> list[Chunk]:
    """An utterance's time, shared among its parts by their characters."""
    if list(parts) == [chunk.text]:
        return [chunk]
    ends = list(accumulate(map(len, parts), initial=0))
    times = [chunk.start + (chunk.end - chunk.start) * end // ends[-1] for end in ends]
    if len(set(times)) < len(times):
        return [chunk]
    return [Chunk(start, end, part) for (start, end), part in zip(pairwise(times), parts, strict=True)]
