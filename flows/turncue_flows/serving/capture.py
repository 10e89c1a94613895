"""Keeps served calls, to be found, replayed and trained on, if the operator asks for it."""

import re
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from turncue.audio.pcm import Encoding, to_int16
from turncue.core.clock import STEP_S, Samples, Span, to_samples
from turncue.corpus.captures import FLAC_START, CaptureName, Control, Live, encode_call
from turncue.corpus.forgotten import MARKS
from turncue.streaming.controls import Changes
from turncue.streaming.events import Event, Frame
from turncue_flows.serving.settings import CaptureSettings
from turncue_flows.serving.troubles import troubles_of
from turncue_flows.storage.places import Place

PARTIAL_NAME = re.compile(r"\.[a-z0-9_]{8}")  # as mkstemp makes them
_WRITTEN_WITHIN_S = 600
_MAX_CONTROLS = 10_000
_FULL_SCALE_24 = 2**23


class Recorder:
    """One connection. Its audio waits in a file that has no name.

    `opening` is what was known when it began, and `is_named` says that the client gave an id.
    """

    def __init__(
        self, settings: CaptureSettings, rate: int, encoding: Encoding, model: str, opening: Live, *, is_named: bool
    ) -> None:
        self._place, self._rate, self._model = Place.at(settings.to), rate, model
        self._opening, self._is_named, self._is_float = opening, is_named, encoding == "float32"
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._max_samples = round(60 * settings.max_minutes * rate)
        self._playback: list[Span] = []
        self._controls: list[Control] = []
        self._events: list[Event] = []
        self._samples = self._steps = 0
        self._playing = self._is_cut = self._has_failed = self.was_closed = False

    def add(self, samples: Samples, playback: bool) -> None:
        if self._is_cut or not len(samples):
            return
        kept = samples[: self._max_samples - self._samples]
        self._is_cut = len(kept) < len(samples)
        self._file.write((_to_int24(kept) if self._is_float else to_int16(kept)).tobytes())
        start, self._samples = self._samples / self._rate, self._samples + len(kept)
        if playback and len(kept):
            start = self._playback.pop()[0] if self._playing else start
            self._playback.append((round(start, 3), round(self._samples / self._rate, 3)))
        self._playing = playback

    def commanded(self, *, playback: bool | None = None, update: Changes | None = None) -> None:
        self._is_cut |= len(self._controls) >= _MAX_CONTROLS
        if not self._is_cut:
            self._controls.append(Control(sample=self._samples, playback=playback, update=update and dict(update)))

    def said(self, outputs: Iterable[Event | Frame], steps: int) -> None:
        """`outputs` are what was sent for the next `steps`."""
        if not self._is_cut or (steps and to_samples((self._steps + steps) * STEP_S, self._rate) <= self._samples):
            self._events += (output for output in outputs if isinstance(output, Event))
            self._steps += steps

    def failed(self) -> None:
        self._has_failed = True

    def store(self) -> None:
        """Without playback a call cannot label itself, and without an id nobody can ask for it."""
        with self._file:
            if not (self._samples and (self._playback or self._is_named)):
                return
            self._file.seek(0)
            samples, live = np.frombuffer(self._file.read(), np.int32 if self._is_float else np.int16), self._live()
        flac, name = encode_call(samples, self._rate, self._playback, self._model, live), CaptureName.new(live)
        # Asked last, since a caller may be forgotten during their call.
        if not any(self._place.has(f"{MARKS}/{key}") for key in name.keys):
            self._place.write(name.text, flac, is_private=True)

    def _live(self) -> Live:
        heard = {
            "controls": self._controls,
            "events": [event.to_dict() for event in self._events],
            "steps": self._steps,
            "ending": "cut" if self._is_cut else "closed" if self.was_closed else "dropped",
            "troubles": troubles_of(self._events, self._has_failed),
        }
        return self._opening.model_copy(update=heard)


def _to_int24(samples: Samples) -> np.ndarray:
    """In the upper bits of 32."""
    return np.clip(np.rint(samples * _FULL_SCALE_24), -_FULL_SCALE_24, _FULL_SCALE_24 - 1).astype(np.int32) << 8


def delete_expired(settings: CaptureSettings) -> None:
    """Only files with a captured call's name, and what a crash left of one."""
    place, cutoff = Place.at(settings.to), time.time() - 86400 * settings.days
    names = [file.name for file in Path(place.location).glob("call-*")] if place.is_local else place.names()
    own = filter(None, (CaptureName.parse(name) for name in names if "/" not in name))
    place.delete([name.text for name in own if name.started < cutoff])
    for file in Path(place.location).glob(".*") if place.is_local else ():
        with suppress(FileNotFoundError, PermissionError):  # just renamed, or another user's
            if _is_partial_call(file) and file.stat().st_mtime < max(cutoff, time.time() - _WRITTEN_WITHIN_S):
                file.unlink()


def _is_partial_call(file: Path) -> bool:
    """Its name is not enough, since `.htaccess` has that shape too."""
    if not (PARTIAL_NAME.fullmatch(file.name) and file.is_file()):
        return False
    with file.open("rb") as opened:
        start = opened.read(len(FLAC_START))
    return start == FLAC_START or (FLAC_START.startswith(start) and not file.stat().st_mode & 0o077)
