"""What examples are made from, in files from which any one record can be read alone, on disk or over a network."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import pyarrow as pa

_AT_ONCE = 16


class File(Protocol):
    """A `Path`, or a file elsewhere of which only what is read is fetched."""

    @property
    def name(self) -> str: ...
    def open(self, mode: Literal["rb"], /) -> Any: ...


class Folder(Protocol):
    def glob(self, pattern: str, /) -> Iterable[File]: ...
    def __truediv__(self, name: str, /) -> File: ...


def files_of(folder: Folder, split: str) -> list[File]:
    return sorted(folder.glob(f"{split}-*.arrow"), key=lambda file: file.name)


def write_records(records: Iterable[pa.RecordBatch], schema: pa.Schema, outlined: Collection[str], path: Path) -> None:
    """Each record is a batch of one row. A last batch, the outline, repeats the `outlined` columns of them all.

    The first column must have no nulls and must not be outlined, since its nulls mark the outline.
    """
    outline = []
    with pa.ipc.new_file(path, schema) as writer:
        for record in records:
            writer.write(record)
            columns = [record[one.name] if one.name in outlined else pa.nulls(1, one.type) for one in schema]
            outline.append(pa.record_batch(columns, schema))
        if outline:
            writer.write(pa.concat_batches(outline))


class Records:
    """It holds only the records that it was last told to expect, or else the last that was read."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files = list(_side_by_side(_RecordFile, files))
        counts = [file.count for file in self._files]
        self.file_of, self._firsts = np.repeat(np.arange(len(files)), counts), np.cumsum([0, *counts])
        self._is_local = all(isinstance(file, Path) for file in files)
        self._held: dict[int, pa.RecordBatch] = {}

    def __len__(self) -> int:
        return len(self.file_of)

    def __getitem__(self, index: int) -> pa.RecordBatch:
        if index not in (held := self._held):
            held = self._held = {index: self._read(index)}
        return held[index]

    def expect(self, indices: Iterable[int]) -> None:
        """Fetches them side by side, where one at a time would leave a worker waiting on the network."""
        if not self._is_local:
            wanted = list(dict.fromkeys(indices))
            self._held = dict(zip(wanted, _side_by_side(self._read, wanted), strict=True))

    def outlines(self) -> Iterator[pa.Table]:
        """A table for each file, with a row for each of its records."""
        return _side_by_side(_RecordFile.outline, self._files)

    def column(self, name: str) -> np.ndarray:
        """Of numbers, and outlined."""
        return np.concatenate([np.zeros(0), *(outline[name].to_numpy().copy() for outline in self.outlines())])

    def _read(self, index: int) -> pa.RecordBatch:
        file = self.file_of[index]
        return self._files[file].reader.get_batch(index - self._firsts[file])


class _RecordFile:
    def __init__(self, file: File) -> None:
        self.reader = pa.ipc.open_file(pa.memory_map(str(file)) if isinstance(file, Path) else file.open("rb"))
        batches = self.reader.num_record_batches
        self._is_outlined = batches > 0 and self.reader.get_batch(batches - 1).column(0).null_count > 0
        self.count: int = batches - self._is_outlined

    def outline(self) -> pa.Table:
        """A file without one is its own."""
        if not self._is_outlined:
            return self.reader.read_all()
        return pa.Table.from_batches([self.reader.get_batch(self.count)])


def _side_by_side(work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """In order, and never more than a few ahead."""
    remaining = iter(items)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        while some := list(islice(remaining, _AT_ONCE)):
            yield from pool.map(work, some)


def mapped_array(file: File) -> Any:
    """A `.npy` file, for rows that all have one size."""
    return np.load(file, mmap_mode="r") if isinstance(file, Path) else _DistantArray(file)


class _DistantArray:
    def __init__(self, file: File) -> None:
        self._file = file
        with file.open("rb") as opened:
            np.lib.format.read_magic(opened)
            shape, _, dtype = np.lib.format.read_array_header_1_0(opened)
            self._start, self._row = opened.tell(), np.dtype((dtype, shape[1:]))

    def __getitem__(self, key: Any) -> np.ndarray:
        """Anything but the number of one row reads the whole file."""
        is_row = isinstance(key, int | np.integer)
        with self._file.open("rb") as opened:
            opened.seek(self._start + (key * self._row.itemsize if is_row else 0))
            rows = np.frombuffer(opened.read(self._row.itemsize if is_row else -1), self._row)
        return rows[0 if is_row else key]
