"""The punctuated turns among dialogues, which a punctuator learns from."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from pydantic import ValidationError

from turncue.core.errors import TurncueError
from turncue.tape.data.calls import is_punctuated, turns_of
from turncue.tape.data.chats import chat_tapes
from turncue.tape.data.dataset import StoredTape
from turncue.tape.data.dialogues import Call, Chat
from turncue.tape.data.sources import Part

_CALLS_TRIED = 5  # if none of a part's first calls is punctuated, the others are not read

Admits = Callable[[StoredTape], bool]


def punctuated_turns(part: Part, most_words: int, admits: Admits = lambda _: True) -> list[str]:
    """`admits` is shown enough of each dialogue's tape to tell its name and its split."""
    kept, words = list[str](), 0
    for tried, dialogue in enumerate(_dialogues(part)):
        if words >= most_words or (tried >= _CALLS_TRIED and not kept and isinstance(dialogue, Call)):
            break
        if isinstance(dialogue, Call):
            tape = StoredTape(dialogue.id, part.source, "call", [])
            sides = [turns_of(chunks) for chunks in dialogue.sides.values() if is_punctuated(chunks)]
            turns = [" ".join(turn) for side in sides for turn in side]
        elif isinstance(entries := chat_tapes([dialogue], None)[0], str):
            continue
        else:
            tape, turns = StoredTape(dialogue.id, part.source, "chat", entries), [one.text for one in dialogue.messages]
        if admits(tape):
            kept += turns
            words += sum(len(turn.split()) for turn in turns)
    return kept


def _dialogues(part: Part) -> Iterator[Call | Chat]:
    """Those that cannot be read are reported when their tapes are made."""
    for reader in part.readers().values():
        with suppress(TurncueError, UnicodeDecodeError, ValidationError):
            yield reader()
