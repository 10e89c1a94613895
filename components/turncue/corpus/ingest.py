"""Users' records into validated rows, with the cause for each that cannot be one."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile
from pydantic import ValidationError

from turncue.audio.files import mono, open_file, read_recording
from turncue.clock import SAMPLE_RATE, Samples, Span, to_samples
from turncue.corpus import calls, captures, cells
from turncue.corpus.manifests import Fields
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import MAX_CLIP_S, MAX_RECORDING_S, TIME_SLACK_S, Row, flac_audio, intervals
from turncue.corpus.sources import Batch, Record, audio_path
from turncue.errors import TurncueError, describe

_MIN_CLIP_S = 0.02
_BEFORE_TURN_S, _AFTER_TURN_S = 0.3, 0.8
_DESCRIBES_A_CLIP = frozenset({"channel", "label", "speech", "words", "silence_spans", "text"})

Recording = tuple[np.ndarray, int]


@dataclass(frozen=True)
class BadRow:
    row: str
    cause: str


def ingest(batch: Batch, config: DataConfig) -> Iterator[Row | BadRow]:
    # Rows that are parts of one long file usually follow each other, and it is decoded once for them all.
    read = lru_cache(maxsize=1)(_read)
    for record in batch.records():
        try:
            yield from list(_rows(record, batch, config, read))
        except TurncueError as error:
            yield BadRow(record.origin, str(error))
        except ValidationError as error:
            yield BadRow(record.origin, describe(error))


def _read(audio: Path | bytes) -> Recording:
    with open_file(audio) if isinstance(audio, Path) else io.BytesIO(audio) as file:
        return read_recording(file, MAX_RECORDING_S)


def _rows(record: Record, batch: Batch, config: DataConfig, read: Callable[[Path | bytes], Recording]) -> Iterator[Row]:
    if isinstance(record.fields, str):
        raise TurncueError(record.fields)
    fields = cells.cleaned(record.fields)
    # Other corpora use `source` for other things, so it counts only in rows that turncue wrote.
    source = str(fields.get("source", batch.source)) if "label_by" in fields else batch.source
    labelled = cells.label(fields, config.rule(source).role)
    audio, file_name = _audio_of(fields, batch.folder)
    try:
        channels, rate = read(audio)
    except TurncueError as error:
        raise TurncueError(f"{file_name or 'audio'}: {error}") from None
    channels = _wanted_part(channels, fields)
    known = {"id": record.name, "recording": file_name, "source": source, "split": cells.split(fields)}
    known |= {name: str(fields[name]) for name in ("id", "text", "speaker", "recording") if name in fields}
    common = known | {"language": cells.language(fields), "sample_rate": cells.number(fields, "sample_rate") or rate}

    if not labelled and not _DESCRIBES_A_CLIP & fields.keys():
        of_a_call = common | {"recording": known["recording"] or known["id"]}
        if isinstance(audio, Path) and (playback := captures.playback_of(audio)) is not None:
            # A caller who never spoke leaves nothing to learn, and is no fault in the data.
            if sides := calls.sides_given(user := mono(channels, None), playback):
                yield from _call_rows(user, *sides, of_a_call)
            return
        if len(channels) == 2:
            user = mono(channels, config.user_channel or 0)
            if sides := calls.sides_of(user, mono(channels, 1 - (config.user_channel or 0))):
                yield from _call_rows(user, *sides, of_a_call)
                return
    channel = cells.number(fields, "channel")
    clip = _clip(mono(channels, None if channel is None else int(channel)))
    timed = {name: cells.listing(fields, name) for name in ("words", "speech", "playback")}
    timed |= cells.from_silences(fields, clip["duration"]) if "silence_spans" in fields else {}
    yield Row.model_validate(common | clip | timed | labelled | {"intent_time": cells.number(fields, "intent_time")})


def _audio_of(fields: Fields, folder: Path) -> tuple[Path | bytes, str | None]:
    """The audio, and its name if it is a file."""
    cell = fields.get("audio")
    if isinstance(embedded := cell.get("bytes") if isinstance(cell, dict) else cell, bytes):
        return embedded, None
    if isinstance(cell, dict) and cell.get("array") and cell.get("sampling_rate"):
        file = io.BytesIO()
        soundfile.write(file, np.asarray(cell["array"], np.float32), cell["sampling_rate"], "FLOAT", format="WAV")
        return file.getvalue(), None
    if (path := audio_path(cell, folder)) is None:
        raise TurncueError("names no audio")
    return path, (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _wanted_part(channels: np.ndarray, fields: Fields) -> np.ndarray:
    start, end, length_s = cells.number(fields, "start"), cells.number(fields, "end"), channels.shape[1] / SAMPLE_RATE
    if start is not None and end is None and (duration := cells.number(fields, "duration")):
        end = start + duration
    start = start or 0
    if end is not None and end <= start:
        raise TurncueError(f"end {end:g} is not after start {start:g}")
    if start >= length_s or (end or 0) > length_s + TIME_SLACK_S:
        raise TurncueError(f"start and end lie outside the audio, which lasts {length_s:.2f} s")
    return channels[:, to_samples(start) : to_samples(end or length_s)]


def _clip(samples: Samples) -> Fields:
    duration = len(samples) / SAMPLE_RATE
    if duration < _MIN_CLIP_S:
        raise TurncueError(f"shorter than {_MIN_CLIP_S} s")
    if duration > MAX_CLIP_S:
        raise TurncueError(
            f"a turn of over {MAX_CLIP_S} s; give its turns as rows with start and end, or each side on its own channel"
        )
    return {"audio": flac_audio(samples), "duration": duration}


def _call_rows(user: Samples, spoken: list[Span], playback: list[Span], common: Fields) -> Iterator[Row]:
    """One row for each of the user's turns, holding none of the user's other speech."""
    for turn in calls.turns_of(spoken, playback):
        onset, finish = turn.spans[0][0], turn.spans[-1][1]
        first = max([0, onset - _BEFORE_TURN_S, *(end for _, end in spoken if end <= onset)])
        last = min(
            [len(user) / SAMPLE_RATE, finish + _AFTER_TURN_S, *(start for start, _ in spoken if start >= finish)]
        )
        timed = {
            name: intervals((max(a, first) - first, min(b, last) - first) for a, b in spans if a < last and b > first)
            for name, spans in (("speech", turn.spans), ("playback", playback))
        }
        described = {"id": f"{common['id']}@{onset:.2f}", **turn.labelled}
        yield Row.model_validate(common | _clip(user[to_samples(first) : to_samples(last)]) | timed | described)
