"""A decoded audio file, and the call that it may hold."""

import io
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile

from turncue.audio.files import mono, open_file, read_recording
from turncue.core.clock import SAMPLE_RATE, Span
from turncue.corpus import captures
from turncue.corpus.labelling import calls
from turncue.corpus.labelling.vad import speech_spans
from turncue.corpus.readers.batches import Record, audio_path
from turncue.corpus.schema import MAX_RECORDING_S


class Call(NamedTuple):
    spoken: list[Span]  # by the user
    playback: list[Span]

    def between(self, start: float, end: float) -> "Call":
        """With times that count from `start`."""
        return Call(
            *([(max(a, start) - start, min(b, end) - start) for a, b in side if a < end and b > start] for side in self)
        )


def audio_of(record: Record, folder: Path) -> Path | bytes | str:
    """The file or the bytes of its audio, or else the reason why it has none."""
    cell = record.fields.get("audio")
    if isinstance(embedded := cell.get("bytes") if isinstance(cell, dict) else cell, bytes):
        return embedded
    if isinstance(cell, dict) and cell.get("array") and cell.get("sampling_rate"):
        file = io.BytesIO()
        try:
            soundfile.write(file, np.asarray(cell["array"], np.float32), cell["sampling_rate"], "FLOAT", format="WAV")
        except (TypeError, ValueError, OverflowError, IndexError, soundfile.SoundFileError):
            return "its audio is not an array of samples with a sampling_rate"
        return file.getvalue()
    return audio_path(cell, folder) or record.problem or "names no audio"


def opened(audio: Path | bytes) -> BinaryIO:
    return open_file(audio) if isinstance(audio, Path) else io.BytesIO(audio)


class Recording:
    """Everything that is worked out here is worked out once, for all the rows that are parts of the file."""

    def __init__(self, audio: Path | bytes) -> None:
        self.file = audio if isinstance(audio, Path) else None
        self.flaws: list[str] = []  # in audio that could be read all the same
        with opened(audio) as file:
            self.channels, self.rate = read_recording(file, MAX_RECORDING_S, warn=self.flaws.append)
        self.duration = self.channels.shape[1] / SAMPLE_RATE
        self.capture = captures.capture_at(self.file) if self.file else None
        self._calls: dict[int, Call | None] = {}

    @cached_property
    def speech(self) -> tuple[list[Span], list[Span]] | None:
        """On each channel, if there are two and they are not two microphones on one talker."""
        if len(self.channels) != 2 or calls.carry_one_sound(*(sides := [mono(self.channels, n) for n in (0, 1)])):
            return None
        return speech_spans(sides[0]), speech_spans(sides[1])

    @property
    def has_two_sides(self) -> bool:
        return self.speech is not None and all(self.speech)

    def call(self, user_channel: int) -> Call | None:
        if user_channel not in self._calls:
            playback = list(self.capture.playback) if self.capture else None
            if playback is None and self.speech and self.has_two_sides:
                playback = self.speech[1 - user_channel]
            found = calls.sides_given(mono(self.channels, user_channel), playback) if playback else None
            self._calls[user_channel] = Call(*found) if found else None
        return self._calls[user_channel]
