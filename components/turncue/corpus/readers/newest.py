"""Labelled turns from the newest recordings, for commands that must be quick however much data there is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.notices import Tell
from turncue.corpus.readers.batches import Batch, is_file
from turncue.corpus.readers.ingest import OverlapFilter, ingest
from turncue.corpus.readers.recordings import audio_of
from turncue.corpus.readers.sides import with_user_channels
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Row
from turncue.corpus.splits import lot_of

_DAY_S = 86400


class Origin(NamedTuple):
    file: Path
    batch: Batch  # of that file's rows alone, or of one group of a Parquet file's


def newest_turns(
    batches: Sequence[Batch], config: DataConfig, tell: Tell, keeps_overlap: OverlapFilter = None
) -> Iterator[tuple[Row, Origin]]:
    """Day by day, and in a fixed random order within a day. Nothing is decoded until it is asked for."""
    origins = [origin for batch in with_user_channels(batches, config, tell) for origin in _by_file(batch)]
    for origin in sorted(origins, key=_newest_first):
        for outcome in ingest(origin.batch, config, keeps_overlap=keeps_overlap):
            outcome = label(outcome, LabelConfig()) if isinstance(outcome, Row) else outcome
            if isinstance(outcome, Row):
                yield outcome, origin
            else:
                tell(outcome)


def _by_file(batch: Batch) -> Iterator[Origin]:
    if batch.row_group is not None:
        yield Origin(batch.path, batch)
    for audio, records in groupby(batch.listed, lambda record: audio_of(record, batch.folder)):
        yield Origin(audio if isinstance(audio, Path) else batch.path, replace(batch, listed=list(records)))


def _newest_first(origin: Origin) -> tuple[float, float]:
    changed = origin.file.stat().st_mtime if is_file(origin.file) else 0
    return -(changed // _DAY_S), lot_of(f"{origin.file.name!a} {origin.batch.row_group}")
