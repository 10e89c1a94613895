"""Keeps served calls for the next training run, if the operator asks for it."""

import os
import re
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np

from turncue.audio.pcm import to_int16
from turncue.core.clock import Samples, Span
from turncue.corpus.captures import encode_call
from turncue_flows.serving.settings import CaptureSettings
from turncue_flows.storage import s3

_NAME = re.compile(r"call-(\d+)-[0-9a-f]{32}\.flac")
_PARTIAL_NAME = re.compile(r"\.[a-z0-9_]{8}")  # as mkstemp makes them
_WRITTEN_WITHIN_S = 600
_FLAC = b"fLaC"


class Recorder:
    """One call, which waits in a file that has no name."""

    def __init__(self, settings: CaptureSettings, rate: int, model: str) -> None:
        self._settings, self._rate, self._model = settings, rate, model
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._playback: list[Span] = []
        self._samples, self._playing = 0, False

    def add(self, samples: Samples, playback: bool) -> None:
        kept = samples[: round(60 * self._settings.max_minutes * self._rate) - self._samples]
        if not len(kept):
            return
        self._file.write(to_int16(kept).tobytes())
        start, self._samples = self._samples / self._rate, self._samples + len(kept)
        if playback:
            start = self._playback.pop()[0] if self._playing else start
            self._playback.append((round(start, 3), round(self._samples / self._rate, 3)))
        self._playing = playback

    def store(self) -> None:
        """A call in which the agent never spoke cannot label itself, and is not kept."""
        with self._file:
            if not self._playback:
                return
            self._file.seek(0)
            flac = encode_call(np.frombuffer(self._file.read(), np.int16), self._rate, self._playback, self._model)
        name = f"call-{time.time():.0f}-{uuid.uuid4().hex}.flac"
        if s3.is_uri(self._settings.to):
            s3.put(s3.child(self._settings.to, name), flac)
            return
        (folder := Path(self._settings.to)).mkdir(0o700, parents=True, exist_ok=True)
        handle, hidden = tempfile.mkstemp(prefix=".", dir=folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(flac)
            Path(hidden).rename(folder / name)
        finally:
            Path(hidden).unlink(missing_ok=True)


def delete_expired(settings: CaptureSettings) -> None:
    """Only files with a captured call's name, and what a crash left of one."""
    in_s3, cutoff = s3.is_uri(settings.to), time.time() - 86400 * settings.days
    names = s3.listing(settings.to) if in_s3 else [file.name for file in Path(settings.to).glob("call-*")]
    expired = [name for name in names if (match := _NAME.fullmatch(name)) and int(match[1]) < cutoff]
    if in_s3:
        s3.delete(settings.to, expired)
    else:
        for name in expired:
            Path(settings.to, name).unlink(missing_ok=True)
        for file in Path(settings.to).glob(".*"):
            with suppress(FileNotFoundError, PermissionError):  # just renamed, or another user's
                if _is_partial_call(file) and file.stat().st_mtime < max(cutoff, time.time() - _WRITTEN_WITHIN_S):
                    file.unlink()


def _is_partial_call(file: Path) -> bool:
    """Its name is not enough, since `.htaccess` has that shape too."""
    if not (_PARTIAL_NAME.fullmatch(file.name) and file.is_file()):
        return False
    with file.open("rb") as opened:
        start = opened.read(len(_FLAC))
    return start == _FLAC or (_FLAC.startswith(start) and not file.stat().st_mode & 0o077)
