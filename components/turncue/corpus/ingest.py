"""Users' records into validated rows, with the cause for each that cannot be one."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import soundfile
from pydantic import ValidationError

from turncue.audio.files import open_file, read_clip
from turncue.audio.pcm import to_int16
from turncue.clock import SAMPLE_RATE, Samples
from turncue.corpus.manifests import Fields
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import MAX_CLIP_S, Audio, Label, Row
from turncue.corpus.sources import Batch, Record, audio_path
from turncue.errors import TurncueError, describe

_MIN_CLIP_S = 0.02
_NO_LANGUAGE = "zxx"
_BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"})
_SPLITS = {"training": "train", "validation": "dev", "valid": "dev", "val": "dev", "development": "dev", "eval": "test"}


@dataclass(frozen=True)
class BadRow:
    row: str
    cause: str


def ingest(batch: Batch, config: DataConfig) -> Iterator[Row | BadRow]:
    for record in batch.records():
        try:
            yield _row(record, batch, config)
        except TurncueError as error:
            yield BadRow(record.origin, str(error))
        except ValidationError as error:
            yield BadRow(record.origin, describe(error))


def _row(record: Record, batch: Batch, config: DataConfig) -> Row:
    if isinstance(record.fields, str):
        raise TurncueError(record.fields)
    fields = _without_blanks(record.fields)
    names = {name: str(fields[name]) for name in ("id", "text", "speaker", "recording", "language") if name in fields}
    # Other corpora use `source` for other things, so it counts only in rows that turncue wrote.
    source = str(fields.get("source", batch.source)) if "label_by" in fields else batch.source
    label, label_by = _label(fields, config.rule(source).role)
    samples, rate, file_name = _audio(fields, batch)
    flac = io.BytesIO()
    soundfile.write(flac, to_int16(samples), SAMPLE_RATE, format="FLAC", compression_level=0.2)
    return Row.model_validate(
        {"id": record.name, "recording": file_name, **names}
        | {name: _list(name, fields.get(name)) for name in ("words", "speech", "playback")}
        | {
            "audio": Audio(bytes=flac.getvalue()),
            "duration": len(samples) / SAMPLE_RATE,
            "sample_rate": _number("sample_rate", fields) or rate,
            "intent_time": _number("intent_time", fields),
            "label": label,
            "label_by": label_by,
            "source": source,
            "split": _SPLITS.get(split := _word(fields.get("split")) or "", split) or None,
        }
    )


def _without_blanks(fields: Fields) -> Fields:
    stripped = {name: value.strip() if isinstance(value, str) else value for name, value in fields.items()}
    return {
        name: value
        for name, value in stripped.items()
        # "None" is something that a caller may say.
        if value is not None and value == value and value != ""
        if name == "text" or not isinstance(value, str) or value.lower() not in _BLANKS
    }


def _word(value: Any) -> str | None:
    return None if value is None else re.sub(r"[\s-]+", "_", str(value).lower())


def _label(fields: Fields, role: str | None) -> tuple[Label | None, str | None]:
    given = _word(fields.get("label"))
    if role:
        return Label(role), "rule"
    if given in list(Label):
        return Label(given), _word(fields.get("label_by")) or "people"
    if _word(fields.get("language")) == _NO_LANGUAGE:
        return Label.NOISE, "rule"
    if given is not None:
        raise TurncueError(f"label {fields['label']!r} is not one of {', '.join(Label)}")
    return None, None


def _number(name: str, fields: Fields) -> float | None:
    if name not in fields:
        return None
    text = str(fields[name])
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise TurncueError(f"{name} {text!r} is ambiguous; write it with a decimal point and no thousands separator")
    if not re.fullmatch(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", text):
        raise TurncueError(f"{name} {text!r} is not a number of 0 or more")
    return float(text.replace(",", "."))


def _list(name: str, value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError:
        raise TurncueError(f"{name} must be a JSON list, such as [[0.2, 1.4], [1.9, 3.0]]") from None


def _audio(fields: Fields, batch: Batch) -> tuple[Samples, int, str | None]:
    start, end, channel = (_number(name, fields) for name in ("start", "end", "channel"))
    if start is not None and end is None and (duration := _number("duration", fields)):
        end = start + duration
    if end is not None and end <= (start or 0):
        raise TurncueError(f"end {end:g} is not after start {start or 0:g}")
    cell = fields.get("audio")
    embedded = cell.get("bytes") if isinstance(cell, dict) else cell
    path = None if isinstance(embedded, bytes) else audio_path(cell, batch.folder)
    if path is None and not isinstance(embedded, bytes):
        raise TurncueError("names no audio")
    name = path and (path.relative_to(batch.folder) if path.is_relative_to(batch.folder) else path).as_posix()
    try:
        with open_file(path) if path else io.BytesIO(embedded or b"") as file:
            samples, rate = read_clip(file, MAX_CLIP_S, None if channel is None else int(channel), start or 0, end)
        if len(samples) < _MIN_CLIP_S * SAMPLE_RATE:
            raise TurncueError(f"shorter than {_MIN_CLIP_S} s")
    except TurncueError as error:
        raise TurncueError(f"{name or 'audio'}: {error}") from None
    return samples, rate, name
