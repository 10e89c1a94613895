"""A served call on disk: the user's side as FLAC, with a comment that says when the agent spoke."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
from pydantic import ValidationError

from turncue.core.clock import Span
from turncue.core.config import Config
from turncue.core.errors import TurncueError, describe

FORMAT_VERSION = 1
_MARK = "turncue-call "


class _Comment(Config, extra="ignore"):
    format_version: int = FORMAT_VERSION
    model: str
    playback: Sequence[Span]


def encode_call(samples: np.ndarray, rate: int, playback: Sequence[Span], model: str) -> bytes:
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", rate, 1, format="FLAC", compression_level=0.2) as flac:
        flac.comment = _MARK + _Comment(model=model, playback=playback).model_dump_json()
        flac.write(samples)
    return file.getvalue()


def playback_of(path: Path) -> list[Span] | None:
    """None for a file that is not a captured call."""
    with path.open("rb") as file:
        if file.read(4) != b"fLaC":
            return None
    with soundfile.SoundFile(path) as flac:
        if not (text := flac.comment).startswith(_MARK):
            return None
    try:
        comment = _Comment.model_validate_json(text.removeprefix(_MARK))
    except ValidationError as error:
        raise TurncueError(f"its comment is damaged: {describe(error)}") from None
    if comment.format_version > FORMAT_VERSION:
        raise TurncueError(f"capture format {comment.format_version} needs a newer turncue")
    return list(comment.playback)
