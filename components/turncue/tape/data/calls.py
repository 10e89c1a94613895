"""Calls to tapes. With no audio, the transcript's own times stand in for STT."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from turncue.core.clauses import clauses
from turncue.core.errors import TurncueError
from turncue.tape.config import CallConfig, SpeechConfig
from turncue.tape.data.dialogues import Call
from turncue.tape.format.entries import SILENCE_S, Tape, fault_of
from turncue.tape.format.events import Chunk, Segment, segments_of, ticks, without_slight_overlaps
from turncue.tape.format.serialisation import tape_of

CHUNK_PAUSE_S = 0.2
_CLOSES_A_CLAUSE = re.compile(r"[,.?!;:\uff0c\u3002\uff01\uff1f](?!\S)")
_WORDS_PER_MARK = 40  # with fewer marks than this, text is taken to be unpunctuated


def call_tape(call: Call, config: CallConfig, speech: SpeechConfig) -> tuple[list[Segment], Tape]:
    user_side, agent_side = call.roles()
    agent = call.sides[agent_side]
    if call.audio:
        from turncue.tape.data import recorded

        user = recorded.heard_sides(call, config.max_word_error_rate, speech)[user_side]
        if config.punctuator and not _is_punctuated(agent):
            agent = recorded.punctuated(agent, config.punctuator)
    else:
        user = _as_recognised(call.sides[user_side])
    agent = [clause for chunk in agent for clause in _by_clause(chunk)] if _is_punctuated(agent) else _by_pause(agent)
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


def _with_silences(chunks: Sequence[Chunk], until: int) -> Iterator[Chunk]:
    quiet_from, length = 0, ticks(SILENCE_S)
    for chunk in [*chunks, Chunk(until, until, None)]:
        yield from (Chunk(start, start + length, None) for start in range(quiet_from, chunk.start - length + 1, length))
        if chunk.text:
            yield chunk
        quiet_from = chunk.end


def _is_punctuated(chunks: Sequence[Chunk]) -> bool:
    text = " ".join(str(chunk.text) for chunk in chunks)
    return _WORDS_PER_MARK * len(_CLOSES_A_CLAUSE.findall(text)) > text.count(" ")


def _by_pause(chunks: Sequence[Chunk]) -> list[Chunk]:
    """A line break after each pause tells the clause splitter to split there."""
    pause = ticks(CHUNK_PAUSE_S)
    marked = (b._replace(text=f"\n{b.text}") if b.start - a.end >= pause else b for a, b in pairwise(chunks))
    return [chunks[0], *marked]


def _by_clause(chunk: Chunk) -> list[Chunk]:
    """An utterance's time, shared among its clauses by their characters."""
    parts = clauses(str(chunk.text))
    ends = list(accumulate(map(len, parts), initial=0))
    times = [chunk.start + (chunk.end - chunk.start) * end // ends[-1] for end in ends]
    if len(set(times)) < len(times):
        return [chunk]
    return [Chunk(start, end, part) for (start, end), part in zip(pairwise(times), parts, strict=True)]
