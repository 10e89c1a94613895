"""Whose rows are whose, and the callers and calls that no run may read again."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from turncue.core.ids import KEY_DIGITS, key_of
from turncue.corpus.captures import CaptureName, Live

# Holds an empty file named after each forgotten key, so adding one needs no lock, and asking needs only a listing.
MARKS = ".forgotten"
COLUMNS = ("id", "recording", "speaker")  # all that says whose a row is
_KEY = re.compile(rf"(?:^|#)((?:call|caller)-[0-9a-f]{{{KEY_DIGITS}}})$")
_TURN_OF_A_CALL = re.compile(r"@\d+\.\d\d.*$")


def marked_in(*paths: Path) -> frozenset[str]:
    """For a file, the marks beside it."""
    folders = {path.parent if path.is_file() else path for path in paths}
    return frozenset(mark.name for folder in folders for mark in (folder / MARKS).glob("call*"))


def identity_of_capture(live: Live, recording: str) -> dict[str, str]:
    """The columns by which its rows can be found after the file is gone, even if it was renamed."""
    call_key, name = key_of("call", live.call_id), CaptureName.parse(recording)
    identity = {"recording": recording if name and name.call_key == call_key else f"{recording}#{call_key}"}
    return identity | ({"speaker": key_of("caller", live.caller_id)} if live.caller_id else {})


def keys_of(row: Mapping[str, Any]) -> set[str]:
    """In other data than captures, the caller is the `speaker`, and the call is the `recording` or its file's name."""
    speaker, call = row.get("speaker"), row.get("recording") or _TURN_OF_A_CALL.sub("", row.get("id") or "")
    keys = {found[1] for text in (speaker, call) if text and (found := _KEY.search(text))}
    if name := CaptureName.parse(call) or CaptureName.parse(f"{call}.flac"):
        keys |= name.keys
    path = PurePosixPath(call)
    keys |= {key_of("call", text) for text in {call, path.name, path.stem}}
    return keys | ({key_of("caller", speaker)} if speaker else set())
