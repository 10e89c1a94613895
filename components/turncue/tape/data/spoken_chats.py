"""Chats as a model that hears word by word would meet them: with pauses in the user's turns, and overlaps.

The paper only cuts the words apart. Its model has 4 B weights, and carries over what it learns from calls.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from numpy.random import Generator

from turncue.tape.format.entries import SILENCE, Entry, Kind, Tape, Token, agent, joined, token, user
from turncue.tape.format.words import over_the_agent, words_of

_COMMON = ("Yeah", "Yes", "Okay", "Right", "Mm-hmm", "Uh-huh", "Sure")
_RARER = (
    *("OK", "Yep", "Yup", "Yea", "Mhm", "Mm", "Hmm", "Oh", "Ah", "Huh", "Uh huh", "Alright", "All right"),
    *("I see", "I know", "Got it", "Good", "Great", "Nice", "Cool", "Fine", "Perfect", "Wow", "True", "Exactly"),
    *("Correct", "Of course", "That's right", "That's good", "Sounds good", "Makes sense", "Thanks", "Thank you"),
    # So many that a model learns the kind, and not only the list.
    *("Absolutely", "Certainly", "Totally", "Indeed", "Precisely", "Surely", "Naturally", "Clearly", "Obviously"),
    *("Agreed", "Understood", "Gotcha", "Wonderful", "Excellent", "Awesome", "Lovely", "Brilliant", "Fantastic"),
    *("Interesting", "You bet", "You're right", "For sure", "Fair enough", "Very good", "Quite right", "Will do"),
)
_STOPS = ("Stop", "Wait", "No", "Hold on", "No, no", "Wait, stop", "Hang on", "Sorry", "What", "Excuse me", "Nope")
_BACKCHANNEL_SHARE, _DOUBLED_SHARE, _COMMON_SHARE = 0.55, 0.15, 0.3
_STOP_SHARE, _TERSE_SHARE, _LATE_SHARE = 0.25, 0.35, 0.15
_PAUSE_SHARE, _LONG_PAUSE_SHARE = 0.06, 0.6  # of words, and of those pauses
_SILENCES_BEFORE_A_REPLY = (0.7, 0.18, 0.12)
_BRIEF_TURN_WORDS, _MOST_TERSE_WORDS = 5, 4

_LISTEN, _SPEAK = token(Token.CONTINUE_LISTENING), token(Token.CONTINUE_SPEAKING)


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[\w']+", text.lower()))


def is_taught_backchannel(text: str, may_go_on: bool = False) -> bool:
    """Whether it is nothing but the acknowledgements that are added to chats, or with `may_go_on` begins like them."""
    rest = _plain(text) + " "
    phrases = sorted((_plain(phrase) + " " for phrase in _COMMON + _RARER), key=len, reverse=True)
    while phrase := next(filter(rest.startswith, phrases), ""):
        rest = rest.removeprefix(phrase)
    return not rest or (may_go_on and any(phrase.startswith(rest) for phrase in phrases))


def as_spoken(chat: Tape, overlap_share: float, rng: Generator) -> Tape:
    """`overlap_share` of the agent's clauses get a backchannel, or are cut short by the user's next turn."""
    said = (entry for entry in chat if entry.kind is not Kind.TOKEN)
    turns = [[entry.text for entry in turn] for _, turn in groupby(said, lambda entry: entry.kind)]
    asked = [words_of(" ".join(turn)) for turn in turns[::2]]
    tape = list(_listened_to(asked[0], rng))
    for reply, following in zip(turns[1::2], [*asked[1:], []], strict=False):
        tape += _reply(reply, following, overlap_share, rng)
    return joined(tape)


def _reply(clauses: Sequence[str], following: list[str], overlap_share: float, rng: Generator) -> Iterator[Entry]:
    """And the user's turn that follows it."""
    for clause in clauses:
        unheard = clause.split(" ")
        if rng.random() < overlap_share:
            yield _played(unheard, len(unheard), rng)
            if following and rng.random() >= _BACKCHANNEL_SHARE:
                yield from _interruption(following, unheard, rng)
                return
            yield from _talked_through(_backchannel(rng), unheard, rng)
        yield from (agent(" ".join(unheard)), _SPEAK)
    yield token(Token.FINISH)
    if following:
        yield from _listened_to(following, rng)


def _played(unheard: list[str], fewer_than: int, rng: Generator) -> Entry:
    """Takes some words off the front of a clause, and never its last."""
    count = rng.integers(min(fewer_than, len(unheard)))
    heard, unheard[:] = unheard[:count], unheard[count:]
    return agent(" ".join(heard))


def _talked_through(words: Sequence[str], unheard: list[str], rng: Generator) -> Iterator[Entry]:
    for word in words:
        yield from (user(over_the_agent(word)), _SPEAK, _played(unheard, 3, rng))


def _backchannel(rng: Generator) -> list[str]:
    phrases = [
        rng.choice(_COMMON if rng.random() < _COMMON_SHARE else _RARER)
        for _ in range(1 + (rng.random() < _DOUBLED_SHARE))
    ]
    return " ".join(phrases).split()


def _interruption(words: list[str], unheard: list[str], rng: Generator) -> Iterator[Entry]:
    """The agent yields at the first word that makes it more than an acknowledgement."""
    if rng.random() < _TERSE_SHARE:
        words = _capitalised(words[-rng.integers(1, _MOST_TERSE_WORDS + 1) :])
    elif rng.random() < _LATE_SHARE:
        words = [f"{rng.choice(_COMMON)},", *["but"] * rng.integers(2), *words]
    agrees = len(words) <= _BRIEF_TURN_WORDS and is_taught_backchannel(words[0], may_go_on=True)
    if agrees or is_taught_backchannel(" ".join(words), may_go_on=True) or rng.random() < _STOP_SHARE:
        words = [*(rng.choice(_STOPS) + rng.choice([".", ".", "!", ","])).split(), *words]
    last = next(n for n in range(len(words)) if not is_taught_backchannel(" ".join(words[: n + 1]), may_go_on=True))
    yield from _talked_through(words[:last], unheard, rng)
    yield from (user(over_the_agent(words[last])), token(Token.YIELD))
    yield from _listened_to(words[last + 1 :], rng) if words[last + 1 :] else (SILENCE, token(Token.START_SPEAKING))


def _listened_to(words: list[str], rng: Generator) -> Iterator[Entry]:
    """Up to where the reply begins. At any pause, STT may write a full stop or leave it out."""
    rest = list(words)
    while len(rest) > 1:
        word = rest.pop(0)
        if word[-1].isalnum() and rng.random() < _PAUSE_SHARE:
            yield from (user(word + rng.choice([".", ".", "...", ""])), _LISTEN)
            yield from (SILENCE, _LISTEN) * (rng.random() < _LONG_PAUSE_SHARE)
            rest = _capitalised(rest)
        else:
            yield from (user(word), _LISTEN)
    bare, silences = rest[0].rstrip(".?!") or rest[0], int(rng.choice(3, p=_SILENCES_BEFORE_A_REPLY))
    ending = rest[0].removeprefix(bare) or "."
    yield user(bare + (rng.choice([ending, "...", "", ""]) if silences else ending))
    yield from (_LISTEN, SILENCE) * silences
    yield token(Token.START_SPEAKING)


def _capitalised(words: list[str]) -> list[str]:
    return [words[0][0].upper() + words[0][1:], *words[1:]]
