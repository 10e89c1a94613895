"""Rows as the user gave them, in batches that can be read independently."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from turncue.audio.files import open_file
from turncue.core.errors import TurncueError
from turncue.corpus.notices import errors_about
from turncue.corpus.readers import lhotse
from turncue.corpus.readers.columns import Fields, fields_of, known_columns

_BATCH_ROWS = 200


@dataclass(frozen=True)
class Record:
    """A row as the user gave it. One that cannot be read has a `problem`, and no fields."""

    origin: str  # its file and line, for messages
    name: str  # its id, if it gives none
    fields: Fields
    problem: str | None = None


@dataclass(frozen=True)
class Batch:
    source: str
    path: Path
    folder: Path  # what relative audio paths start from
    listed: Sequence[Record] = ()
    row_group: int | None = None  # of Parquet that holds its audio, which is read when needed and not listed
    split: str | None = None  # that its file or folder is named after
    user_channel: int | None = None  # as found from the calls of its source
    new_ids: Mapping[str, str] = field(default_factory=dict)  # by origin, where an earlier row has the same id
    forgotten: frozenset[str] = frozenset()  # the keys of callers and calls whose rows are left out

    def records(self, only: Sequence[str] | None = None) -> Iterator[Record]:
        """`only` names the fields that are needed."""
        if self.row_group is None:
            yield from self.listed
            return
        with errors_about(self.path), open_parquet(self.path) as file:
            known = known_columns(file.schema_arrow.names)
            columns = [column for name, column in known.items() if only is None or name in only]
            number = sum(file.metadata.row_group(group).num_rows for group in range(self.row_group))
            for rows in file.iter_batches(32, [self.row_group], columns):
                for row in rows.to_pylist():
                    number += 1
                    yield Record(f"{self.path} row {number}", f"{self.path.stem}-{number}", fields_of(row))

    def files(self) -> Iterator[Path]:
        """Every file whose change would change this batch."""
        if self.row_group is None:
            cells = [record.fields.get("audio") for record in self.listed]
        else:
            cells = _parquet_audio_paths(self.path, self.row_group)
        if self.path.is_file():
            yield self.path
            if lhotse.kind_of(self.path) == "supervisions":
                yield lhotse.partner_of(self.path)
        yield from filter(None, (audio_path(cell, self.folder) for cell in cells))


def audio_path(cell: Any, folder: Path) -> Path | None:
    name = cell.get("path") if isinstance(cell, dict) else cell
    if not isinstance(name, str) or not name.strip():
        return None
    # Manifests written on Windows separate folders with backslashes.
    return folder / name.strip().replace("\\", "/")


def is_file(path: Path | None) -> bool:
    """A cell may hold a name that the system refuses even to look for, at which `Path.is_file` would raise."""
    return path is not None and os.path.isfile(path)  # noqa: PTH113


def in_batches(source: str, path: Path, folder: Path, records: Iterable[Record]) -> list[Batch]:
    """The rows of one audio file follow each other in one batch, so that it is decoded once."""
    by_file = defaultdict(list)
    for record in records:
        by_file[audio_path(record.fields.get("audio"), folder) or record.origin].append(record)
    groups: list[list[Record]] = []
    for rows in by_file.values():
        if not groups or len(groups[-1]) >= _BATCH_ROWS:
            groups.append([])
        groups[-1] += rows
    return [Batch(source, path, folder, rows) for rows in groups]


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with open_file(path) as file:
            yield pq.ParquetFile(file)
    except TurncueError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError):
        raise TurncueError("not a Parquet file, or a damaged one") from None


def _parquet_audio_paths(path: Path, row_group: int) -> list[Any]:
    with errors_about(path), open_parquet(path) as file:
        column = known_columns(file.schema_arrow.names)["audio"]
        return file.read_row_group(row_group, [f"{column}.path"]).to_pydict().get(column, [])
