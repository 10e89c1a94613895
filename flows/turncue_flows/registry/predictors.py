"""What `predict` does in MLflow: for each row's recording, a row with its events."""

import base64
import io
import re
import wave
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, Object, Property

from turncue import Detector, TurncueError
from turncue.audio.files import at_model_rate, mono, read_blocks
from turncue.bundle import STEP, Manifest
from turncue.core.runtime import require_extra
from turncue.streaming.recordings import detect_file, parse_playback

AUDIO, EVENTS = "audio", "events"
_BASE64 = re.compile(rb"[A-Za-z0-9+/\r\n]+={0,2}\s*")


class Predictor(ABC):
    # MLflow's type of each, by name.
    optional_columns: ClassVar[dict[str, str]]
    event_fields: ClassVar[dict[str, str]]
    optional_event_fields: ClassVar[dict[str, str]]
    params: ClassVar[list[ParamSpec]]

    @abstractmethod
    def __init__(self, folder: Path) -> None: ...

    @staticmethod
    @abstractmethod
    def extra(manifest: Manifest) -> str | None:
        """The extra of turncue that it needs."""

    @abstractmethod
    def get_raw_model(self) -> Any:
        """MLflow's name for it."""

    @abstractmethod
    def _events(self, file: BinaryIO, row: Mapping[str, Any], params: Mapping[str, Any]) -> Iterable[dict[str, Any]]:
        """`row` has only the optional columns that were filled in."""

    @classmethod
    def signature(cls) -> ModelSignature:
        optional = [ColSpec(kind, name, required=False) for name, kind in cls.optional_columns.items()]
        fields = [Property(name, kind) for name, kind in cls.event_fields.items()]
        fields += [Property(name, kind, required=False) for name, kind in cls.optional_event_fields.items()]
        return ModelSignature(
            Schema([ColSpec("binary", AUDIO), *optional]),
            Schema([ColSpec(Array(Object(fields)), EVENTS)]),
            ParamSchema(cls.params),
        )

    @staticmethod
    def example() -> pd.DataFrame:
        """A moment of silence, since no caller's audio belongs in a registry."""
        with wave.open(file := io.BytesIO(), "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(bytes(1600))
        return pd.DataFrame({AUDIO: [file.getvalue()]})

    def predict(self, model_input: pd.DataFrame, params: Mapping[str, Any]) -> pd.DataFrame:
        found = []
        for place, row in enumerate(model_input.to_dict("records")):
            given = {name: value for name, value in row.items() if not pd.isna(value)}
            try:
                found.append(list(self._events(_file_of(given.pop(AUDIO, None)), given, params)))
            except TurncueError as error:
                raise MlflowException.invalid_parameter_value(f"row {place}: {error}") from None
        return pd.DataFrame({EVENTS: found}, model_input.index, dtype=object)


def _file_of(audio: object) -> BinaryIO:
    """MLflow decodes the base64 of some forms of request, and not of others. A path is never opened."""
    content = audio.encode() if isinstance(audio, str) else audio
    if isinstance(content, bytes) and _BASE64.fullmatch(content) and len(b"".join(content.split())) % 4 == 0:
        return io.BytesIO(base64.b64decode(content))
    if not isinstance(audio, bytes | bytearray):
        raise TurncueError(f"{AUDIO} holds the contents of an audio file, as bytes or in base64")
    return io.BytesIO(audio)


def _channel(row: Mapping[str, Any], name: str) -> int | None:
    """Beside an empty cell, pandas makes it a float."""
    return int(row[name]) if name in row else None


class DetectorPredictor(Predictor):
    optional_columns: ClassVar = {"user_channel": "long", "channel": "long", "playback": "string"}
    event_fields: ClassVar = {
        "type": "string",
        "turn": "long",
        **dict.fromkeys(("time", "start", "end", "probability"), "double"),
    }
    optional_event_fields: ClassVar = {"reason": "string", "transcript": "string"}
    params: ClassVar = [ParamSpec("eagerness", "string", "medium"), ParamSpec("expect", "string", "")]

    def __init__(self, folder: Path) -> None:
        self._detector = Detector.load(folder)

    @staticmethod
    def extra(manifest: Manifest) -> str | None:
        return None if STEP in manifest.files else "train"

    def get_raw_model(self) -> Detector:
        return self._detector

    def _events(self, file: BinaryIO, row: Mapping[str, Any], params: Mapping[str, Any]) -> Iterable[dict[str, Any]]:
        events = detect_file(
            self._detector,
            file,
            channel=_channel(row, "channel"),
            user_channel=_channel(row, "user_channel"),
            playback=parse_playback(str(row.get("playback", ""))),
            eagerness=params["eagerness"],
            expect=params["expect"] or None,
        )
        return (event.to_dict() for event in events)


class TapePredictor(Predictor):
    """The recording is the user's side of a conversation, as in `turncue talk --instant`."""

    optional_columns: ClassVar = {"channel": "long"}
    event_fields: ClassVar = {"type": "string", "time": "double"}
    optional_event_fields: ClassVar = {"text": "string", "wait_s": "double"}
    params: ClassVar = [ParamSpec("seed", "long", 0)]

    def __init__(self, folder: Path) -> None:
        require_extra("train", "a tape model")
        from turncue.tape.runtime.policy import TapeModel

        self._model = TapeModel(folder)

    @staticmethod
    def extra(manifest: Manifest) -> str:
        return "synth"

    def get_raw_model(self) -> Any:
        return self._model

    def _events(self, file: BinaryIO, row: Mapping[str, Any], params: Mapping[str, Any]) -> Iterable[dict[str, Any]]:
        require_extra("synth", "a conversation")
        from turncue.tape.runtime.conversation import Conversation

        rate, channels, blocks = read_blocks(file)
        heard = (mono(block, _channel(row, "channel")) for block in at_model_rate(blocks, rate, channels))
        messages: list[dict[str, Any]] = []
        conversation = Conversation.of(self._model, self._model.manifest.speech, messages.append, seed=params["seed"])
        for _ in conversation.hold(heard, instant=True):
            pass
        return messages
