"""Timed transcripts of calls: Switchboard's word files, TextGrid, Lhotse and tables."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from turncue.core.errors import TurncueError
from turncue.corpus.readers import lhotse
from turncue.tape.data.dialogues import Call, chunks_of

Timed = list[tuple[float, float, str]]


def call_of(name: str, sides: Mapping[str, Timed], audio: dict[str, tuple[Path, int]] | None = None) -> Call:
    """A tier or a speaker with no words is no side."""
    return Call(name, {side: chunks for side, timed in sides.items() if (chunks := chunks_of(timed))}, audio or {})


def switchboard_call(name: str, files: Mapping[str, Path]) -> Call:
    sides: dict[str, Timed] = defaultdict(list)
    for side, path in files.items():
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), start=1):
            try:
                if line.strip():
                    _, start, end, word = line.split(maxsplit=3)
                    sides[side].append((float(start), float(end), word))
            except ValueError:
                raise TurncueError(f"{path.name} line {number} is not an utterance, two times and a word") from None
    return call_of(name, sides)


def speaker_tiers(path: Path) -> dict[str, Timed]:
    """Of the tiers that an aligner writes, only those of words are kept."""
    from praatio import textgrid
    from praatio.utilities.errors import PraatioException

    try:
        grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=False, reportingMode="silence")
    except (PraatioException, ValueError, IndexError, AttributeError):
        raise TurncueError(f"{path}: not a TextGrid") from None
    tiers = {tier.name: list(tier.entries) for tier in grid.tiers if isinstance(tier, textgrid.IntervalTier)}
    words = {name[:-5].strip(" -_"): timed for name, timed in tiers.items() if name.lower().endswith("words")}
    return words or tiers


def textgrid_call(name: str, files: Mapping[str, Path]) -> Call:
    """One file with a tier for each speaker, or a file for each."""
    sides: dict[str, Timed] = {}
    for side, path in files.items():
        tiers = speaker_tiers(path)
        sides |= tiers if len(tiers) > 1 else dict.fromkeys([side], next(iter(tiers.values()), []))
    return call_of(name, sides)


def table_call(name: str, rows: Iterable[Mapping[str, Any]]) -> Call:
    """A row is an utterance, or holds one side's words as lists."""
    sides: dict[str, Timed] = defaultdict(list)
    for row in rows:
        if not row.keys() & {"word", "text"}:
            raise TurncueError("a row has no text")
        side = unicodedata.normalize("NFKC", str(row.get("channel", row.get("speaker")))).strip().lower()
        cells: list[Any] = [row.get("start"), row.get("end"), row.get("word", row.get("text"))]
        try:
            timed = zip(*cells, strict=True) if isinstance(cells[0], list) else [cells]
            sides[side] += [(float(start), float(end), str(text or "")) for start, end, text in timed]
        except (TypeError, ValueError):
            raise TurncueError("start and end must be numbers of seconds, one of each for every text") from None
    return call_of(name, sides)


def lhotse_call(name: str, recording: lhotse.Recording, segments: Sequence[lhotse.Segment]) -> Call:
    """On one channel, the speakers tell the sides apart. Audio is used where each side has a channel on disk."""
    by_channel = len({str(segment.channel) for segment in segments}) > 1
    sides: dict[str, Timed] = defaultdict(list)
    audio = {}
    for segment in segments:
        side = str(segment.channel if by_channel else segment.speaker)
        sides[side] += segment.timed_words or [(segment.start, segment.end, segment.text or "")]
        for source in recording.sources if by_channel and not recording.changes else []:
            if source.type == "file" and segment.channel in source.channels and Path(source.source).is_file():
                audio[side] = (Path(source.source).absolute(), source.channels.index(segment.channel))
    return call_of(name, sides, audio if len(audio) == len(sides) else None)


def lhotse_calls(path: Path) -> Iterator[tuple[lhotse.Recording, list[lhotse.Segment]]]:
    """Cuts of one recording are put together again."""
    calls: dict[str, tuple[lhotse.Recording, dict[str, lhotse.Segment]]] = {}
    for found in lhotse.recordings_of(path):
        if not isinstance(found, lhotse.Listed):
            raise TurncueError(f"line {found[0]}: {found[1]}")
        recording, numbered = found
        calls.setdefault(recording.id, (recording, {}))[1].update({one.id: one for _, one in numbered})
    return ((recording, list(segments.values())) for recording, segments in calls.values())
