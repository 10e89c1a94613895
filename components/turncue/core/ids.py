"""What names a call and its caller. An id is the user's own text, so paths and lists hold only its key."""

import hashlib
from typing import Literal

from turncue.core.errors import TurncueError

MAX_ID_CHARACTERS = 256
KEY_DIGITS = 16

Subject = Literal["call", "caller"]


def checked_id(subject: Subject, given: object) -> str | None:
    """Without the spaces around it. An empty one is none, as for a withheld number."""
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, str | int):
        raise TurncueError(f"{subject}_id must be text, not {type(given).__name__}")
    if len(text := str(given).strip().encode(errors="backslashreplace").decode()) > MAX_ID_CHARACTERS:
        raise TurncueError(f"{subject}_id may have {MAX_ID_CHARACTERS} characters, and has {len(text):,}")
    return text or None


def given_ids(call_id: object, caller_id: object) -> dict[str, str]:
    """As options of a stream."""
    ids = {"call_id": checked_id("call", call_id), "caller_id": checked_id("caller", caller_id)}
    return {name: value for name, value in ids.items() if value}


def key_of_given(subject: Subject, given: str) -> str:
    if not (identifier := checked_id(subject, given)):
        raise TurncueError(f"the {subject}'s id is empty")
    return key_of(subject, identifier)


def key_of(subject: Subject, identifier: str) -> str:
    digest = hashlib.sha256(f"{subject} {identifier}".encode(errors="backslashreplace")).hexdigest()
    return f"{subject}-{digest[:KEY_DIGITS]}"
