"""The one row schema, and its Parquet form in the Hugging Face audio layout."""

import io
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from pydantic import AfterValidator, Field, model_validator

from turncue.audio.pcm import to_int16
from turncue.core.clock import SAMPLE_RATE, Samples, Span
from turncue.core.config import Config
from turncue.core.formats import refuse_if_newer

FORMAT_VERSION = 1
MAX_CLIP_S, MAX_RECORDING_S = 600, 7200
MIN_PAUSE_S = 0.1
# Times written by other tools are rounded, so they may pass the end of the audio by a little.
TIME_SLACK_S = 0.1
_VERSION_KEY = b"turncue.dataset_version"

Split = Literal["train", "dev", "test"]
# A file's name, or an escape in JSON, can hold what UTF-8 cannot.
_Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="backslashreplace").decode())]


class Label(StrEnum):
    COMPLETE = "complete"
    RESPONSE = "response"  # complete, and known to ask for an answer
    INCOMPLETE = "incomplete"
    INTERRUPTION = "interruption"  # incomplete, and already asking for the floor
    HOLDS = "holds"  # inner pauses are holds; nothing is known about the end
    BACKCHANNEL = "backchannel"  # only during playback; otherwise a complete turn
    NOT_ADDRESSED = "not_addressed"
    NOISE = "noise"
    IMPULSE_RESPONSE = "impulse_response"

    @property
    def is_speech(self) -> bool:
        return self not in (Label.NOISE, Label.IMPULSE_RESPONSE)

    @property
    def is_finished_turn(self) -> bool:
        return self in (Label.COMPLETE, Label.RESPONSE, Label.BACKCHANNEL)

    @property
    def is_unfinished(self) -> bool:
        return self in (Label.INCOMPLETE, Label.INTERRUPTION)


class Interval(Config):
    start: float = Field(ge=0)
    end: float

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, value: Any) -> Any:
        is_pair = isinstance(value, list | tuple) and len(value) == 2
        return {"start": value[0], "end": value[1]} if is_pair else value

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        if self.end < self.start:
            raise ValueError(f"ends at {self.end} s, before its start at {self.start} s")
        return self


class Word(Interval, extra="ignore"):
    word: _Text


class Audio(Config):
    bytes: bytes
    path: str | None = None


def flac_audio(samples: Samples) -> Audio:
    flac = io.BytesIO()
    soundfile.write(flac, to_int16(samples), SAMPLE_RATE, format="FLAC", compression_level=0.2)
    return Audio(bytes=flac.getvalue())


class Row(Config):
    id: _Text
    audio: Audio = Field(description="Mono, 16 kHz.")
    duration: float = Field(gt=0)
    sample_rate: int = Field(SAMPLE_RATE, description="Of the original recording.")
    text: _Text | None = None
    words: list[Word] | None = None
    speech: list[Interval] | None = None
    playback: list[Interval] | None = Field(None, description="When the agent was speaking.")
    intent_time: float | None = Field(None, ge=0, description="When the words first show a wish for the floor.")
    label: Label | None = None
    label_by: Literal["people", "rule", "model"] | None = None
    label_how: _Text | None = Field(None, description="The rule, or the models and their answers.")
    teacher: list[float | None] | None = Field(None, description="A model's probability that each span ends the turn.")
    speaker: _Text | None = None
    recording: _Text | None = Field(None, description="Stands in for an unknown speaker when rows are split.")
    language: _Text | None = None
    source: _Text
    split: Split | None = None

    @model_validator(mode="after")
    def _times_fit_the_audio(self) -> Self:
        for name in ("words", "speech", "playback"):
            intervals = getattr(self, name) or []
            if any(interval.end > self.duration + TIME_SLACK_S for interval in intervals):
                raise ValueError(f"{name} runs past the end of the audio ({self.duration:.2f} s); times are in seconds")
            if name != "words" and any(second.start < first.end for first, second in pairwise(intervals)):
                raise ValueError(f"{name} spans overlap or are out of order")
        return self

    def samples(self) -> Samples:
        return soundfile.read(io.BytesIO(self.audio.bytes), dtype="float32")[0]

    @property
    def begins_in_playback(self) -> bool:
        onset = self.speech[0].start if self.speech else 0
        return any(span.start <= onset < span.end for span in self.playback or [])

    @property
    def spans(self) -> list[Span]:
        return [(span.start, span.end) for span in self.speech or []]

    @property
    def word_ends(self) -> list[float]:
        return [word.end for word in self.words or []]


def intervals(spans: Iterable[Span]) -> list[Interval]:
    return [Interval(start=round(start, 3), end=round(end, 3)) for start, end in spans]


def arrow_schema() -> pa.Schema:
    times = [("start", pa.float64()), ("end", pa.float64())]
    types = {
        "audio": pa.struct([("bytes", pa.binary()), ("path", pa.string())]),
        "duration": pa.float64(),
        "sample_rate": pa.int32(),
        "words": pa.list_(pa.struct([*times, ("word", pa.string())])),
        "speech": pa.list_(pa.struct(times)),
        "playback": pa.list_(pa.struct(times)),
        "intent_time": pa.float64(),
        "teacher": pa.list_(pa.float64()),
    }
    fields = [(name, types.get(name, pa.string())) for name in Row.model_fields]
    return pa.schema(fields, metadata={_VERSION_KEY: str(FORMAT_VERSION)})


def check_version(file: pq.ParquetFile) -> None:
    version = int((file.schema_arrow.metadata or {}).get(_VERSION_KEY, FORMAT_VERSION))
    refuse_if_newer("dataset", version, FORMAT_VERSION)


def write_rows(rows: Iterable[Row], path: Path) -> None:
    table = pa.Table.from_pylist([row.model_dump() for row in rows], arrow_schema())
    pq.write_table(table, path, row_group_size=200, use_dictionary=False)


def read_rows(path: Path) -> Iterator[Row]:
    with pq.ParquetFile(path) as file:
        check_version(file)
        for batch in file.iter_batches(batch_size=32):
            yield from map(Row.model_validate, batch.to_pylist())
