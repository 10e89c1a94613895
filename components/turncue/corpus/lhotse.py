"""Lhotse's manifests as rows. They are read as plain data, since Lhotse itself would run any command that they hold."""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from turncue.audio.spans import merge
from turncue.corpus import calls
from turncue.corpus.manifests import Fields
from turncue.errors import TurncueError, describe

_NAME = re.compile(r"(.*?)[_.-]?(cuts|supervisions|recordings)(.*)\.jsonl(?:\.gz)?", re.IGNORECASE)
_MARKS = re.compile(r"\[[^\]]*\]|\(\(|\)\)")  # as in [noise], and Fisher's (( doubtful words ))
_FEEDBACK_WORDS = 2
_SAME_FLOOR_S = 1.0  # a talker who goes on within this has kept the floor

Entry = tuple[int, Fields | str]  # a line's number, with a row or the reason why it gives none


class _Source(BaseModel):
    type: str
    channels: list[int]
    source: str


class _Recording(BaseModel):
    id: str
    sources: list[_Source]
    transforms: list[dict[str, Any]] | None = None


class _Segment(BaseModel):
    id: str
    recording_id: str
    start: FiniteFloat
    duration: FiniteFloat
    channel: int | list[int] = 0
    text: str | None = None
    language: str | None = None
    speaker: str | None = None
    alignment: dict[str, list[Any]] | None = None

    @property
    def end(self) -> float:
        return self.start + self.duration

    @property
    def words(self) -> list[str]:
        return _MARKS.sub(" ", self.text or "").split()


class _Cut(BaseModel):
    type: Literal["MonoCut", "MultiCut"]
    id: str
    start: FiniteFloat
    duration: FiniteFloat
    channel: int | list[int]
    recording: _Recording
    supervisions: list[_Segment] = []


def kind_of(path: Path) -> str | None:
    """Cuts, supervisions or recordings, for a file that has both Lhotse's kind of name and its kind of first line."""
    if not (named := _NAME.fullmatch(path.name)):
        return None
    first = next((line for _, line in _lines(path)), b"")
    kind = named[2].lower()
    wanted = {"cuts": b'Cut"', "supervisions": b'"recording_id"', "recordings": b'"sources"'}[kind]
    return kind if wanted in first else None


def source_of(path: Path) -> str:
    return _NAME.split(path.name)[1] or path.parent.name


def partner_of(path: Path) -> Path:
    """Where Lhotse's recipes put the recordings of these supervisions, or the other way round."""
    _, corpus, kind, *_ = _NAME.split(path.name)
    other = "recordings" if kind.lower() == "supervisions" else "supervisions"
    partner = path.with_name(corpus + path.name.removeprefix(corpus).replace(kind, other, 1))
    if not partner.is_file():
        raise TurncueError(f"Lhotse's {path.name} needs its {other}, and there is no {partner.name} beside it")
    return partner


def read_rows(path: Path) -> Iterator[Entry]:
    """Of a file of cuts or supervisions."""
    split = re.search(r"(?<![a-z])(train|dev|test)(?![a-z])", _NAME.split(path.name)[3].lower())
    for number, row in _cuts(path) if kind_of(path) == "cuts" else _supervisions(path):
        yield number, row if isinstance(row, str) else row | {"split": split and split[1]}


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield from ((number, line) for number, line in enumerate(file, start=1) if line.strip())
    except (gzip.BadGzipFile, EOFError) as error:
        raise TurncueError(f"{path.name} is damaged ({error})") from None


def _parsed(path: Path, model: type[BaseModel]) -> Iterator[tuple[int, Any]]:
    for number, line in _lines(path):
        try:
            yield number, model.model_validate(json.loads(line))
        except ValidationError as error:
            yield number, describe(error)
        except ValueError:
            yield number, "not JSON; each line must hold one object"


def _supervisions(path: Path) -> Iterator[Entry]:
    recordings = {one.id: one for _, one in _parsed(partner_of(path), _Recording) if not isinstance(one, str)}
    by_recording = defaultdict(list)
    for number, segment in _parsed(path, _Segment):
        if isinstance(segment, str):
            yield number, segment
        elif segment.recording_id not in recordings:
            yield number, f"recording {segment.recording_id} is not in {partner_of(path).name}"
        else:
            by_recording[segment.recording_id].append((number, segment))
    for name, segments in by_recording.items():
        yield from _rows(recordings[name], segments)


def _cuts(path: Path) -> Iterator[Entry]:
    for number, cut in _parsed(path, _Cut):
        if isinstance(cut, str):
            yield number, cut
            continue
        whole = _Segment(id=cut.id, recording_id=cut.recording.id, start=0, duration=cut.duration, channel=cut.channel)
        # A supervision's times count from the cut's start, and its alignment's from the recording's.
        segments = [one.model_copy(update={"start": cut.start + one.start}) for one in cut.supervisions or [whole]]
        yield from _rows(cut.recording, [(number, segment) for segment in segments])


def _rows(recording: _Recording, numbered: list[tuple[int, _Segment]]) -> Iterator[Entry]:
    line_of = {id(segment): number for number, segment in numbered}
    sides: dict[str, list[_Segment]] = defaultdict(list)
    for _, segment in numbered:
        # A transcript of nothing but marks is not speech.
        sides[str(segment.channel)] += [segment] * bool(segment.words or not segment.text)
    turns: list[tuple[list[_Segment], Fields]] = [([one], {}) for side in sides.values() for one in side]
    if len(sides) == 2:
        one, other = sides.values()
        turns = [*_turns(one, other), *_turns(other, one)]
    for segments, labelled in turns:
        try:
            yield line_of[id(segments[0])], _row(recording, segments) | labelled
        except TurncueError as error:
            yield line_of[id(segments[0])], str(error)
        except ValidationError as error:
            yield line_of[id(segments[0])], f"alignment {describe(error)}"


def _turns(own: list[_Segment], other: list[_Segment]) -> Iterator[tuple[list[_Segment], Fields]]:
    """In a conversation a segment is not a turn, so what came next labels each pause, as in a recorded call."""

    def is_brief(segment: _Segment) -> bool:
        return 0 < len(segment.words) <= _FEEDBACK_WORDS

    def span(segment: _Segment) -> tuple[float, float]:
        """Transcribers leave silence around a segment, which would make "uh-huh" look long."""
        margin = max(0, segment.duration - calls.FEEDBACK_S / 2) / 2 * is_brief(segment)
        return segment.start + margin, segment.end - margin

    by_span = {span(segment): segment for segment in own}
    floor = merge((span(segment) for segment in other if not is_brief(segment)), _SAME_FLOOR_S)
    for turn in calls.turns_of(sorted(by_span), floor):
        yield [by_span[spoken] for spoken in turn.spans], {"label": turn.label, "label_by": "rule"}


def _row(recording: _Recording, segments: Sequence[_Segment]) -> Fields:
    first = segments[0]
    if changes := {str(transform.get("name")) for transform in recording.transforms or []} - {"Resample"}:
        raise TurncueError(f"its recording has a {min(changes)} transform; use the manifest from before augmentation")
    channels = first.channel if isinstance(first.channel, list) else [first.channel]
    source = next((source for source in recording.sources if channels[0] in source.channels), None)
    if source is None:
        raise TurncueError(f"recording {recording.id} has no channel {channels[0]}")
    if source.type != "file":
        raise TurncueError(f"its audio is a {source.type}, not a file; Lhotse's save_audios turns it into one")
    items = [item for segment in segments for item in (segment.alignment or {}).get("word", [])]
    timed = TypeAdapter(list[tuple[str, FiniteFloat, FiniteFloat]]).validate_python(
        [list(item.values() if isinstance(item, dict) else item)[:3] for item in items]
    )
    words = [
        {"word": word, "start": max(0, at - first.start), "end": at + length - first.start}
        for word, at, length in timed
        if _MARKS.sub("", word).strip()
    ]
    return {
        "id": first.id,
        "audio": str(Path(source.source).absolute()),  # as in Lhotse, from the working folder
        "channel": source.channels.index(channels[0]) if len(channels) == 1 else None,
        "start": max(0, first.start),
        "end": segments[-1].end,
        "text": " ".join(word for segment in segments for word in segment.words) or None,
        "words": words or None,
        "speaker": first.speaker,
        "recording": recording.id,
        "language": first.language,
    }
