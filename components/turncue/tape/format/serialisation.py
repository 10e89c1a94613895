"""Events into a tape: the 14 rules, the four heuristics and the clause split."""

from collections.abc import Iterator, Sequence

from turncue.core.clauses import clauses
from turncue.tape.format.entries import (
    LEADS_TO_SPEAK,
    SILENCE,
    Entry,
    Kind,
    Tape,
    Token,
    agent,
    joined,
    separated,
    token,
    user,
)
from turncue.tape.format.events import Happening, Party, Segment

_LISTEN, _SPEAK, _START = Token.CONTINUE_LISTENING, Token.CONTINUE_SPEAKING, Token.START_SPEAKING
# By event and initiator: the opening token, and for an overlap the decision that follows the first user chunk.
_RULES: dict[tuple[Happening, Party], tuple[Token, ...]] = {
    (Happening.TURN_CHANGE, Party.USER): (Token.FINISH,),
    (Happening.TURN_CHANGE, Party.AGENT): (_START,),
    (Happening.CONTINUATION, Party.USER): (_LISTEN,),
    (Happening.CONTINUATION, Party.AGENT): (_SPEAK,),
    (Happening.PAUSE, Party.USER): (_LISTEN,),
    (Happening.PAUSE, Party.AGENT): (),
    (Happening.GAP, Party.USER): (_LISTEN,),
    (Happening.GAP, Party.AGENT): (Token.FINISH,),
    (Happening.BACKCHANNEL, Party.USER): (_SPEAK, _SPEAK),
    (Happening.BACKCHANNEL, Party.AGENT): (_START, Token.FINISH),
    (Happening.FLOOR_TAKING, Party.USER): (_SPEAK, Token.YIELD),
    (Happening.FLOOR_TAKING, Party.AGENT): (_START, _SPEAK),
    (Happening.BUTTING_IN, Party.USER): (_SPEAK, _SPEAK),
    (Happening.BUTTING_IN, Party.AGENT): (_START, Token.YIELD),
}


def tape_of(segments: Sequence[Segment]) -> Tape:
    entries, is_listening = list[Entry](), True
    for segment in segments:
        entries += _entries(segment, is_listening)
        is_listening = segment.happening is Happening.GAP
    tape = joined(_split_into_clauses(joined(entries)))
    return tape[1:] if tape[:1] == [token(_LISTEN)] else tape


def _entries(segment: Segment, after_gap: bool) -> Iterator[Entry]:
    if not (rule := _RULES[segment.happening, segment.initiator]):
        return
    opening, *decision = rule
    yield token(_LISTEN if after_gap and opening is Token.FINISH else opening)
    yield agent(" ".join(str(chunk.text) for chunk in segment.chunks[Party.AGENT]))
    heard = [SILENCE if chunk.text is None else user(chunk.text) for chunk in segment.chunks[Party.USER]]
    if opening not in LEADS_TO_SPEAK:
        yield from separated(heard, _LISTEN)
    elif decision:
        spoken = [entry for entry in heard if entry is not SILENCE]
        yield from (*spoken[:1], token(decision[0]))
        for entry in spoken[1:]:
            yield from (entry, token(_SPEAK if decision[0] in LEADS_TO_SPEAK else _LISTEN))


def _split_into_clauses(tape: Tape) -> Iterator[Entry]:
    """Agent text that only [C.SPEAK] breaks is joined, and broken again between its clauses."""
    run: list[str] = []
    for place, entry in enumerate(tape):
        if entry.kind is not Kind.AGENT:
            if not run:
                yield entry
            continue
        run.append(entry.text)
        following = tape[place + 1 : place + 3]
        if len(following) < 2 or following[0] != token(_SPEAK) or following[1].kind is not Kind.AGENT:
            yield from separated(map(agent, clauses(" ".join(run))), _SPEAK)
            run = []
