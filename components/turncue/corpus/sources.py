"""What `--data` may name, cut into batches that can be read independently."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from turncue.audio import files
from turncue.corpus import lhotse, manifests
from turncue.corpus.schema import check_version
from turncue.errors import TurncueError

_BATCH_ROWS = 200


@dataclass(frozen=True)
class Record:
    """A row as the user gave it, or the reason why it cannot be read."""

    origin: str
    name: str
    fields: manifests.Fields | str


@dataclass(frozen=True)
class Batch:
    source: str
    path: Path
    listed: Sequence[Record] = ()
    row_group: int | None = None

    @property
    def folder(self) -> Path:
        """What relative audio paths start from."""
        return self.path if self.path.is_dir() else self.path.parent

    def records(self) -> Iterator[Record]:
        if self.row_group is None:
            yield from self.listed
            return
        with pq.ParquetFile(self.path) as file:
            columns = manifests.known_columns(file.schema_arrow.names)
            number = sum(file.metadata.row_group(group).num_rows for group in range(self.row_group))
            for rows in file.iter_batches(32, [self.row_group], list(columns.values())):
                for row in rows.to_pylist():
                    number += 1
                    fields = {field: row[column] for field, column in columns.items()}
                    yield Record(f"{self.path} row {number}", f"{self.path.stem}-{number}", fields)

    def files(self) -> Iterator[Path]:
        """Every file whose change would change this batch."""
        if self.row_group is None:
            cells = [record.fields.get("audio") for record in self.listed if isinstance(record.fields, dict)]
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


def _parquet_audio_paths(path: Path, row_group: int) -> list[Any]:
    with pq.ParquetFile(path) as file:
        column = manifests.known_columns(file.schema_arrow.names)["audio"]
        is_struct = pa.types.is_struct(file.schema_arrow.field(column).type)
        return file.read_row_group(row_group, [f"{column}.path" if is_struct else column]).to_pydict().get(column, [])


def find_batches(paths: Sequence[Path]) -> list[Batch]:
    """Refuses at once any path that cannot be data."""
    batches = []
    for path in dict.fromkeys(_listing(path.absolute()) for path in paths):
        batches += _folder(path) if path.is_dir() else _file(path, path.stem)
    return batches


def _listing(path: Path) -> Path:
    """Lhotse's recordings stand for their supervisions, so that naming both gives each row once."""
    return lhotse.partner_of(path) if path.is_file() and lhotse.kind_of(path) == "recordings" else path


def _file(path: Path, source: str) -> list[Batch]:
    suffix = path.suffix.lower()
    try:
        with files.open_file(path) as file:
            if suffix == ".parquet":
                batches = _parquet(path, source)
            elif lhotse.kind_of(path):
                batches = _lines(lhotse.source_of(path), path, lhotse.read_rows(path))
            elif suffix in manifests.SUFFIXES:
                batches = _lines(source, path, manifests.read_manifest(path))
            else:
                files.read_blocks(file)
                batches = _listed(source, path, [Record(str(path), path.stem, {"audio": path.name})])
        if not batches:
            raise TurncueError("has no rows")
        records = [record for batch in batches for record in batch.listed]
        if records and all(isinstance(record.fields, str) for record in records):
            raise TurncueError(f"no row can be read; the first: {records[0].fields}")
    except TurncueError as error:
        raise TurncueError(f"{path}: {error}") from None
    return batches


def _lines(source: str, path: Path, rows: Iterable[tuple[int, manifests.Fields | str]]) -> list[Batch]:
    return _listed(source, path, (Record(f"{path} line {n}", f"{path.stem}-{n}", row) for n, row in rows))


def _parquet(path: Path, source: str) -> list[Batch]:
    try:
        with pq.ParquetFile(path) as file:
            check_version(file)
            if "audio" not in manifests.known_columns(file.schema_arrow.names):
                raise TurncueError("has no audio column")
            groups = [group for group in range(file.num_row_groups) if file.metadata.row_group(group).num_rows]
    except pa.ArrowException:
        raise TurncueError("not a Parquet file") from None
    return [Batch(source, path, row_group=group) for group in groups]


def _folder(folder: Path) -> list[Batch]:
    """Its Parquet files, `metadata` and Lhotse manifests, and every audio file that none of those mentions."""
    visible = visible_files(folder)
    kinds = {path: lhotse.kind_of(path) for path in visible}
    # Cuts are made from supervisions, so to take both would be to take everything twice.
    lhotse_kind = "cuts" if "cuts" in kinds.values() else "supervisions"
    batches = []
    for path in visible:
        suffix = path.suffix.lower()
        if suffix == ".parquet":
            # Shards are named by number, and make one source; a file with a plain name is a source of its own.
            batches += _file(path, folder.name if path.stem[-3:].isdigit() else path.stem)
        elif kinds[path] == lhotse_kind or (
            suffix in manifests.SUFFIXES and path.stem.lower() in ("metadata", "manifest")
        ):
            batches += _file(path, folder.name)
    mentioned = {file.resolve() for batch in batches for file in batch.files()}
    loose = [path for path in visible if path.suffix.lower() in files.SUFFIXES and path.resolve() not in mentioned]
    names = [path.relative_to(folder) for path in loose]
    records = (
        Record(str(folder / name), name.with_suffix("").as_posix(), {"audio": name.as_posix()}) for name in names
    )
    batches += _listed(folder.name, folder, records)
    if not batches:
        raise TurncueError(f"{folder}: holds no audio or Parquet files")
    return batches


def visible_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file() and not _hidden(path.relative_to(folder))]


def _hidden(path: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _listed(source: str, path: Path, records: Iterable[Record]) -> list[Batch]:
    remaining = iter(records)
    return [Batch(source, path, listed) for listed in iter(lambda: list(islice(remaining, _BATCH_ROWS)), [])]
