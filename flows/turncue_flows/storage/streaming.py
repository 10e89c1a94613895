"""A finished stage's files in S3, read in place."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from turncue.core.errors import TurncueError
from turncue.corpus.schema import Row
from turncue.training.records import File
from turncue_flows.storage import s3


@dataclass(frozen=True)
class _StreamedFile:
    name: str
    uri: str
    size: int

    def open(self, mode: str) -> Any:
        return s3.RangeReader(self.uri, self.size)


@dataclass(frozen=True)
class StreamedFolder:
    """A file of which `local` has a current copy is read from there."""

    local: Path
    uri: str

    @cached_property
    def _entries(self) -> dict[str, s3.Entry]:
        return s3.listing(self.uri)

    def __truediv__(self, name: str) -> File:
        uri = s3.child(self.uri, name)
        if (entry := self._entries.get(name)) is None:
            raise TurncueError(f"{uri}: no such file")
        return _StreamedFile(name, uri, entry.size) if s3.is_stale(self.local / name, entry) else self.local / name

    def glob(self, pattern: str) -> Iterator[File]:
        return (self / name for name in self._entries if "/" not in name and fnmatch(name, pattern))


def read_parquet(file: File, columns: Sequence[str] | None = None) -> pa.Table:
    """Only those columns are fetched."""
    with file.open("rb") as opened:
        # Arrow's own threads must not be left calling into Python.
        return pq.ParquetFile(opened, pre_buffer=False).read(columns, use_threads=False)


def rows_in(files: Iterable[File]) -> Iterator[Row]:
    """Of shards that this run wrote. Each is fetched when its turn comes."""
    return (Row.model_validate(row) for file in files for row in read_parquet(file).to_pylist())
