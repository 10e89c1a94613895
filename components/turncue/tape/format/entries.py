"""A tape: user chunks, agent clauses and transition tokens, in one list."""

import json
from collections.abc import Iterable, Sequence
from enum import IntEnum, StrEnum
from typing import NamedTuple

SILENCE_S = 0.64
USER_MARK, SILENCE_MARK = "<user>", "<SIL>"


class Token(StrEnum):
    CONTINUE_LISTENING = "[C.LISTEN]"
    CONTINUE_SPEAKING = "[C.SPEAK]"
    START_SPEAKING = "[S.SPEAK]"
    FINISH = "[S.LISTEN.N]"
    YIELD = "[S.LISTEN.I]"


LEGAL_IN_LISTEN = (Token.CONTINUE_LISTENING, Token.START_SPEAKING)
LEGAL_IN_SPEAK = (Token.CONTINUE_SPEAKING, Token.FINISH, Token.YIELD)
ENDS_A_CLAUSE = (Token.CONTINUE_SPEAKING, Token.FINISH)  # unless the user has spoken over it
LEADS_TO_SPEAK = (Token.START_SPEAKING, Token.CONTINUE_SPEAKING)


class Kind(IntEnum):
    USER = 0
    SILENCE = 1
    AGENT = 2
    TOKEN = 3


class Entry(NamedTuple):
    """Its kind says what it is, so no text can pass for a token."""

    kind: Kind
    text: str


Tape = list[Entry]
SILENCE = Entry(Kind.SILENCE, SILENCE_MARK)


def user(text: str) -> Entry:
    return Entry(Kind.USER, text)


def agent(text: str) -> Entry:
    return Entry(Kind.AGENT, text)


def token(which: Token) -> Entry:
    return Entry(Kind.TOKEN, which)


def separated(entries: Iterable[Entry], by: Token) -> Tape:
    return [item for entry in entries for item in (token(by), entry)][1:]


def joined(entries: Iterable[Entry]) -> Tape:
    """Without empty entries, and with one token wherever two met."""
    tape: Tape = []
    for entry in entries:
        if entry.kind is Kind.TOKEN and tape and tape[-1].kind is Kind.TOKEN:
            tape[-1] = token(_merged(tape[-1].text, entry.text))
        elif entry.text:
            tape.append(entry)
    return tape


def _merged(first: str, second: str) -> Token:
    if (first in LEADS_TO_SPEAK) != (second in LEGAL_IN_SPEAK):
        raise ValueError(f"{second} cannot follow {first}")
    if first in LEGAL_IN_LISTEN:
        return Token.START_SPEAKING if second in LEADS_TO_SPEAK else Token.CONTINUE_LISTENING
    if second in LEADS_TO_SPEAK:
        return Token.CONTINUE_SPEAKING
    return Token.YIELD if Token.YIELD in (first, second) else Token.FINISH


def fault_of(tape: Sequence[Entry]) -> str | None:
    """Why a tape is not valid, or None if it is."""
    speaking, before = False, None
    heard = (Kind.USER, Kind.SILENCE)
    for place, (kind, text) in enumerate(tape, start=1):
        if kind is Kind.TOKEN:
            legal = before is not Kind.TOKEN and speaking == (text in LEGAL_IN_SPEAK)
            speaking = text in LEADS_TO_SPEAK
        elif kind is Kind.AGENT:
            legal = speaking
        else:
            legal = before not in heard and not (speaking and kind is Kind.SILENCE)
        if not legal:
            return f"entry {place}, {shown(Entry(kind, text))}, cannot stand there"
        before = kind
    return None


def shown(entry: Entry) -> str:
    """For a person. Text that could be mistaken for a token is quoted."""
    is_text = entry.kind in (Kind.USER, Kind.AGENT)
    is_plain = entry.text.isprintable() and not {"[", "<"} & set(entry.text)
    text = json.dumps(entry.text, ensure_ascii=False) if is_text and not is_plain else entry.text
    return USER_MARK + text if entry.kind in (Kind.USER, Kind.SILENCE) else text


def as_lines(tape: Iterable[Entry]) -> str:
    """A new line wherever the floor changes hands."""
    lines: list[list[str]] = [[]]
    for entry in tape:
        if entry == token(Token.START_SPEAKING):
            lines.append([])
        lines[-1].append(shown(entry))
        if entry in (token(Token.FINISH), token(Token.YIELD)):
            lines.append([])
    return "\n".join(" ".join(line) for line in lines if line)
