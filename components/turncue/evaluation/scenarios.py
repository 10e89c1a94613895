"""Cases in the folder layout of Full-Duplex-Bench: SUBSET/ID/input.wav, with its times beside it."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from pydantic import BaseModel, NonNegativeFloat, TypeAdapter, ValidationError

from turncue.audio.channels import ChannelSurvey
from turncue.audio.files import mono, open_file, read_recording
from turncue.audio.pcm import to_float
from turncue.core.clock import SAMPLE_RATE, Samples, Span
from turncue.core.errors import TurncueError, describe
from turncue.corpus.notices import BadRow
from turncue.corpus.schema import MAX_CLIP_S

AUDIO, METADATA = "input.wav", "metadata.json"
# The folder of each kind of case. The last two are ours.
SUBSETS = {
    "request": "user_interruption",
    "backchannel": "user_backchannel",
    "side_talk": "talking_to_other",
    "background": "background_speech",
    "pause": "pause_handling",
    "turn": "turn_taking",
    "noise": "noise",
    "echo": "echo",
}
_ANNOTATIONS = ("interrupt.json", "pause.json", "turn_taking.json")
_PLAYBACK_LEAD_S = 0.5


class Case(NamedTuple):
    id: str
    kind: str
    samples: Samples
    span: Span  # of the overlap or the pause; for a turn, from its end
    playback_from: float | None  # the agent talks from then on
    slices: tuple[str, ...] = ()
    text: str | None = None


class _Metadata(BaseModel):
    timestamps: tuple[NonNegativeFloat, NonNegativeFloat]
    current_turn_text: str | None = None
    playback_from: NonNegativeFloat | None = None
    slices: tuple[str, ...] = ()


class _Annotation(BaseModel):
    timestamp: tuple[NonNegativeFloat, NonNegativeFloat]


def _kind_of(folder: Path) -> str | None:
    return next((kind for kind, name in SUBSETS.items() if folder.parent.name.lower().endswith(name)), None)


def case_folders(paths: Iterable[Path]) -> list[Path]:
    """None of the benchmark's `icc_backchannel`, in which it is the agent that backchannels."""
    found = (file.parent for path in paths if path.is_dir() for file in sorted(path.absolute().rglob(AUDIO)))
    return [folder for folder in found if _kind_of(folder) and "__MACOSX" not in folder.parts]


def _json_in(file: Path) -> object:
    try:
        return json.loads(file.read_bytes())
    except json.JSONDecodeError as error:
        raise TurncueError(f"{file.name} line {error.lineno}: not JSON ({error.msg})") from None


def _users_side(path: Path, user_channel: int | None) -> Samples:
    with open_file(path) as file:
        channels = np.array([to_float(channel) for channel in read_recording(file, MAX_CLIP_S)[0]])
    if len(channels) == 1:
        return channels[0]
    if user_channel is None and ChannelSurvey.of([channels], SAMPLE_RATE, len(channels)).has_separate_talkers:
        raise TurncueError(f"{path.name} has a talker on each channel; give the user's with --user-channel")
    return mono(channels, user_channel)


def read_cases(folder: Path, user_channel: int | None = None) -> Iterator[Case | BadRow]:
    """One for each annotation in the folder."""
    kind = str(_kind_of(folder))
    try:
        samples = _users_side(folder / AUDIO, user_channel)
        if (folder / METADATA).exists():
            described = [_Metadata.model_validate(_json_in(folder / METADATA))]
        elif listed := next((folder / name for name in _ANNOTATIONS if (folder / name).exists()), None):
            annotations = TypeAdapter(list[_Annotation]).validate_python(_json_in(listed))
            described = [_Metadata(timestamps=one.timestamp) for one in annotations]
        else:
            raise TurncueError(f"has none of {', '.join([METADATA, *_ANNOTATIONS])}")
        if any(not one.timestamps[0] <= min(one.timestamps[1], len(samples) / SAMPLE_RATE) for one in described):
            raise TurncueError("its times run backwards or lie outside the audio; they are in seconds")
    except ValueError as error:
        yield BadRow(str(folder), describe(error) if isinstance(error, ValidationError) else str(error))
        return
    for one in described:
        # The benchmark does not say when the agent began, only that it is talking by then.
        playing = max(0, one.timestamps[0] - _PLAYBACK_LEAD_S) if one.playback_from is None else one.playback_from
        slices = one.slices or (folder.parent.name,)
        yield Case(str(folder), kind, samples, one.timestamps, None if kind in ("pause", "turn") else playing, slices)


def write_case(case: Case, root: Path) -> None:
    (folder := root / SUBSETS[case.kind] / case.id).mkdir(parents=True)
    soundfile.write(folder / AUDIO, case.samples, SAMPLE_RATE, "PCM_16")
    described = _Metadata(
        timestamps=case.span, current_turn_text=case.text, playback_from=case.playback_from, slices=case.slices
    )
    (folder / METADATA).write_text(described.model_dump_json(), "utf-8")
