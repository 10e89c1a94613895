"""Lhotse's manifests as rows. They are read as plain data, since Lhotse itself would run any command that they hold."""

import gzip
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from turncue.audio.spans import merge
from turncue.core.errors import TurncueError, describe
from turncue.corpus.labelling import calls
from turncue.corpus.readers.columns import Fields
from turncue.corpus.readers.manifests import Entry
from turncue.corpus.words import word_count

_NAME = re.compile(r"(.*?)[_.-]?(cuts|supervisions|recordings)(.*)\.jsonl(?:\.gz)?", re.IGNORECASE)
_MARKS = re.compile(r"\[[^\]]*\]|\(\(|\)\)")  # as in [noise], and Fisher's (( doubtful words ))
_BACKCHANNEL_WORDS = 2
_SAME_FLOOR_S = 1.0  # a talker who goes on within this has kept the floor


class _Source(BaseModel):
    type: str
    channels: list[int]
    source: str


class Recording(BaseModel):
    id: str
    sources: list[_Source]
    transforms: list[dict[str, Any]] | None = None

    @property
    def changes(self) -> set[str]:
        """Its transforms that move or alter what is heard."""
        return {str(transform.get("name")) for transform in self.transforms or []} - {"Resample"}


class Segment(BaseModel):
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

    @property
    def timed_words(self) -> list[tuple[float, float, str]]:
        items = (self.alignment or {}).get("word", [])
        listed = [list(item.values()) if isinstance(item, dict) else item for item in items]
        timed = TypeAdapter(list[tuple[str, FiniteFloat, FiniteFloat]]).validate_python(
            [item[:3] if isinstance(item, list) else item for item in listed]
        )
        return [(at, at + length, word) for word, at, length in timed]


class _Cut(BaseModel):
    type: Literal["MonoCut", "MultiCut"]
    id: str
    start: FiniteFloat
    duration: FiniteFloat
    channel: int | list[int]
    recording: Recording
    supervisions: list[Segment] = []


class Listed(NamedTuple):
    recording: Recording
    segments: list[tuple[int, Segment]]  # each with its line's number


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
    for found in recordings_of(path):
        for number, row in _rows(*found) if isinstance(found, Listed) else [found]:
            yield number, row if isinstance(row, str) else row | {"split": split and split[1]}


def recordings_of(path: Path) -> Iterator[Listed | tuple[int, str]]:
    """Each recording with its segments, or a line's number with the reason why it cannot be read."""
    return _cuts(path) if kind_of(path) == "cuts" else _supervisions(path)


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield from ((number, line) for number, line in enumerate(file, start=1) if line.strip())
    except (OSError, EOFError, zlib.error) as error:
        raise TurncueError(f"{path.name} is damaged ({error})") from None


def _parsed(path: Path, model: type[BaseModel]) -> Iterator[tuple[int, Any]]:
    for number, line in _lines(path):
        try:
            yield number, model.model_validate(json.loads(line))
        except ValidationError as error:
            yield number, describe(error)
        except (ValueError, RecursionError):
            yield number, "not JSON; each line must hold one object"


def _supervisions(path: Path) -> Iterator[Listed | tuple[int, str]]:
    recordings = {one.id: one for _, one in _parsed(partner_of(path), Recording) if not isinstance(one, str)}
    by_recording = defaultdict(list)
    for number, segment in _parsed(path, Segment):
        if isinstance(segment, str):
            yield number, segment
        elif segment.recording_id not in recordings:
            yield number, f"recording {segment.recording_id} is not in {partner_of(path).name}"
        else:
            by_recording[segment.recording_id].append((number, segment))
    for name, segments in by_recording.items():
        yield Listed(recordings[name], segments)


def _cuts(path: Path) -> Iterator[Listed | tuple[int, str]]:
    for number, cut in _parsed(path, _Cut):
        if isinstance(cut, str):
            yield number, cut
            continue
        whole = Segment(id=cut.id, recording_id=cut.recording.id, start=0, duration=cut.duration, channel=cut.channel)
        # A supervision's times count from the cut's start, and its alignment's from the recording's.
        segments = [one.model_copy(update={"start": cut.start + one.start}) for one in cut.supervisions or [whole]]
        yield Listed(cut.recording, [(number, segment) for segment in segments])


def _rows(recording: Recording, numbered: list[tuple[int, Segment]]) -> Iterator[Entry]:
    line_of = {id(segment): number for number, segment in numbered}
    sides: dict[str, list[Segment]] = defaultdict(list)
    for _, segment in numbered:
        own = sides[str(segment.channel)]
        if segment.words or not segment.text:  # a transcript of nothing but marks is not speech
            own.append(segment)
    turns: list[tuple[list[Segment], Fields]] = [([one], {}) for side in sides.values() for one in side]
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


def _turns(own: list[Segment], other: list[Segment]) -> Iterator[tuple[list[Segment], Fields]]:
    """In a conversation a segment is not a turn, so what came next labels each pause, as in a recorded call."""

    def is_brief(segment: Segment) -> bool:
        return 0 < word_count(" ".join(segment.words)) <= _BACKCHANNEL_WORDS

    def span(segment: Segment) -> tuple[float, float]:
        """Transcribers leave silence around a segment, which would make "uh-huh" look long."""
        margin = max(0, segment.duration - calls.BACKCHANNEL_S / 2) / 2 if is_brief(segment) else 0
        return segment.start + margin, segment.end - margin

    by_span = {span(segment): segment for segment in own}
    floor = merge((span(segment) for segment in other if not is_brief(segment)), _SAME_FLOOR_S)
    for turn in calls.turns_of(sorted(by_span), floor):
        yield [by_span[spoken] for spoken in turn.spans], turn.labelled


def _row(recording: Recording, segments: Sequence[Segment]) -> Fields:
    first = segments[0]
    if changes := recording.changes:
        raise TurncueError(f"its recording has a {min(changes)} transform; use the manifest from before augmentation")
    if not (channels := first.channel if isinstance(first.channel, list) else [first.channel]):
        raise TurncueError("names no channel")
    source = next((source for source in recording.sources if channels[0] in source.channels), None)
    if source is None:
        raise TurncueError(f"recording {recording.id} has no channel {channels[0]}")
    if source.type != "file":
        raise TurncueError(f"its audio is a {source.type}, not a file; Lhotse's save_audios turns it into one")
    words = [
        {"word": word, "start": max(0, start - first.start), "end": end - first.start}
        for segment in segments
        for start, end, word in segment.timed_words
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
