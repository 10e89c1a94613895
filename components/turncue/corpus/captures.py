"""A served call on disk: the user's side as FLAC, with a comment that holds all else that the server knew of it."""

import io
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, Self

import numpy as np
import soundfile
from pydantic import Field

from turncue.core.clock import Span
from turncue.core.config import Config
from turncue.core.errors import TurncueError
from turncue.core.formats import read_record
from turncue.core.ids import KEY_DIGITS, key_of

FORMAT_VERSION = 1  # `Capture.live` is an addition, which a reader that does not know it passes over
FLAC_START = b"fLaC"
_MARK = "turncue-call "
_KEY = f"[0-9a-f]{{{KEY_DIGITS}}}"
_NAME = re.compile(rf"call-(\d{{1,11}})-(?:[0-9a-f]{{32}}|({_KEY})-({_KEY}|0)-[0-9a-f]{{8}}(?:-([a-z]+))?)")
SUFFIX = ".flac"


class Control(Config, extra="ignore"):
    """A command from the client."""

    sample: int = Field(ge=0, description="How many had come before it.")
    playback: bool | None = None
    update: dict[str, Any] | None = None


class Live(Config, extra="ignore"):
    """All that the decisions of one connection depended on, and those decisions."""

    call_id: str
    caller_id: str | None = None
    started: float = Field(ge=0, lt=1e11, description="In seconds since 1970.")
    model_ref: str = Field(description="Where the server took the model from.")
    model_digest: str = Field(description="The SHA-256 of its model.json.")
    offset: float = 0
    settings: dict[str, Any] = Field(default_factory=dict)
    controls: list[Control] = Field(default_factory=list)
    events: list[dict[str, Any]] = Field(default_factory=list)
    steps: int = Field(0, description="Those whose events were sent.")
    ending: Literal["closed", "dropped", "cut"] = "dropped"  # by `close`, by the socket's end, or by a capture's limit
    troubles: list[str] = Field(default_factory=list)


class Capture(Config, extra="ignore"):
    format_version: int = FORMAT_VERSION
    model: str
    playback: Sequence[Span]
    live: Live | None = Field(None, description="Calls that turncue 0.1.0 captured have none.")


class CaptureName(NamedTuple):
    """Enough to find a call among very many without opening any."""

    text: str
    started: int
    call_key: str
    caller_key: str | None
    trouble_letters: str

    @classmethod
    def new(cls, live: Live) -> Self:
        keys = key_of("call", live.call_id), key_of("caller", live.caller_id) if live.caller_id else None
        digits = [key.rpartition("-")[2] if key else "0" for key in keys]
        letters = "".join(trouble[0] for trouble in live.troubles)
        parts = ["call", str(int(live.started)), *digits, secrets.token_hex(4), letters]
        return cls("-".join(filter(None, parts)) + SUFFIX, int(live.started), *keys, letters)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """`text` may begin with folders. A call that turncue 0.1.0 captured has its file's stem for an id."""
        stem = text.rpartition("/")[2].removesuffix(SUFFIX)
        if not (text.endswith(SUFFIX) and (found := _NAME.fullmatch(stem))):
            return None
        started, call, caller, letters = found.groups()
        caller_key = f"caller-{caller}" if caller not in (None, "0") else None
        return cls(text, int(started), f"call-{call}" if call else key_of("call", stem), caller_key, letters or "")

    @property
    def keys(self) -> set[str]:
        return {self.call_key, self.caller_key or self.call_key}


def encode_call(
    samples: np.ndarray, rate: int, playback: Sequence[Span], model: str, live: Live | None = None
) -> bytes:
    """Of 32-bit samples, FLAC keeps the upper 24."""
    file, subtype = io.BytesIO(), "PCM_24" if samples.dtype == np.int32 else "PCM_16"
    with soundfile.SoundFile(file, "w", rate, 1, subtype, format="FLAC", compression_level=0.2) as flac:
        flac.comment = _MARK + Capture(model=model, playback=playback, live=live).model_dump_json(exclude_none=True)
        flac.write(samples)
    return file.getvalue()


def open_flac(file: BinaryIO) -> soundfile.SoundFile:
    try:
        return soundfile.SoundFile(file)
    except soundfile.SoundFileError:
        raise TurncueError("not a FLAC file, or a damaged one") from None


def capture_in(flac: soundfile.SoundFile) -> Capture | None:
    """None for a file that is not a captured call."""
    if not (text := flac.comment).startswith(_MARK):
        return None
    return read_record(Capture, text.removeprefix(_MARK), "its comment")


def capture_at(path: Path) -> Capture | None:
    with path.open("rb") as file:
        if file.read(len(FLAC_START)) != FLAC_START:
            return None
        file.seek(0)
        with open_flac(file) as flac:
            return capture_in(flac)
