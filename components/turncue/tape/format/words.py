"""The user's speech with each word as a chunk of its own."""

import re
from collections.abc import Sequence

from turncue.tape.format.entries import LEADS_TO_SPEAK, Entry, Kind, Tape, Token, separated, token, user

_FINAL_MARKS = re.compile(r"[.?!\u2026]+$")


def spoken_through(word: str) -> str:
    """A word that the user did not pause after. Only at a pause does a word keep a mark that could end a turn."""
    return _FINAL_MARKS.sub(",", word)


def over_the_agent(word: str) -> str:
    """It is given before its sentence is heard, so a mark on it would only be STT's guess."""
    return word.rstrip(",.?!") or word


def words_of(text: str) -> list[str]:
    """Of speech with no pause in it."""
    words = text.split()
    return [*map(spoken_through, words[:-1]), *words[-1:]]


def by_word(tape: Sequence[Entry]) -> Tape:
    """The state in force continues from each of the user's words to the next."""
    split: Tape = []
    between = Token.CONTINUE_LISTENING
    for place, entry in enumerate(tape):
        if entry.kind is Kind.TOKEN:
            between = Token.CONTINUE_SPEAKING if entry.text in LEADS_TO_SPEAK else Token.CONTINUE_LISTENING
        if entry.kind is not Kind.USER:
            split.append(entry)
            continue
        goes_on = token(Token.CONTINUE_LISTENING) in tape[place + 1 : place + 2]
        split += separated(map(user, words_of(spoken_through(entry.text) if goes_on else entry.text)), between)
    return split
