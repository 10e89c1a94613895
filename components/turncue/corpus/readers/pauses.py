"""Manifests with a row for each pause, labelled `hold` or `eot`, as a row for each turn."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from turncue.core.errors import TurncueError
from turncue.corpus.readers import cells
from turncue.corpus.readers.batches import Record, audio_path
from turncue.corpus.schema import Label


class _Pause(NamedTuple):
    start: float
    end: float
    ends_turn: bool
    record: Record


def turns_from_pauses(records: Sequence[Record], folder: Path) -> Iterator[Record]:
    """A lost `eot` would join two turns, so one bad pause takes the other pauses of its file with it."""
    by_side = defaultdict(list)
    for record in records:
        if record.problem:
            raise TurncueError(f"{record.origin.removeprefix(f'{folder}/')}: {record.problem}")
        by_side[audio_path(record.fields.get("audio"), folder), str(record.fields.get("channel") or "")].append(record)
    for own in by_side.values():
        try:
            yield from list(_turns(sorted(map(_pause, own), key=lambda pause: pause.start)))
        except TurncueError as error:
            problem = f"the pauses of {own[0].fields.get('audio')} are left out: {error}"
            yield replace(own[0], fields={}, problem=problem)


def _pause(record: Record) -> _Pause:
    fields = cells.cleaned(record.fields)
    start, end = cells.number(fields, "pause_start"), cells.number(fields, "pause_end")
    if start is None or end is None or end < start:
        raise TurncueError("each needs a pause_start, and a pause_end after it")
    if "start" in fields or "end" in fields:
        raise TurncueError("their times count from the start of the file, so they take no start or end")
    label = cells.label(fields, None).get("label")
    if label not in (Label.COMPLETE, Label.INCOMPLETE):
        raise TurncueError(f"the one at {start:g} s is labelled neither hold nor eot")
    return _Pause(start, end, label is Label.COMPLETE, replace(record, fields=fields))


def _turns(pauses: Sequence[_Pause]) -> Iterator[Record]:
    """After a last pause that is a hold, nothing is known, so that turn is cut there and is incomplete."""
    begins, resumes, speech = 0.0, 0.0, []
    for pause in pauses:
        if pause.start < resumes:
            raise TurncueError(f"two overlap at {pause.start:g} s")
        if pause.start > resumes:
            speech.append((resumes - begins, pause.start - begins))
        resumes = pause.end
        if pause.ends_turn or pause is pauses[-1]:
            times = {"start": begins, "end": pause.end, "speech": speech}
            yield replace(pause.record, fields=pause.record.fields | times)
            begins, speech = pause.end, []
