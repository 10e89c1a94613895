"""One manifest, Parquet file or Lhotse file, as batches."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from turncue.core.errors import TurncueError
from turncue.corpus.notices import Notice, Tell, errors_about, first_few
from turncue.corpus.readers import cells, columns, lhotse, manifests
from turncue.corpus.readers.batches import Batch, Record, audio_path, in_batches, is_file, open_parquet
from turncue.corpus.readers.pauses import turns_from_pauses
from turncue.corpus.schema import check_version

_ROWS_LOOKED_AT = 200
_AUDIO_FOLDERS = ("clips", "audio", "wavs", "wav")  # Common Voice's is the first


def is_table(path: Path) -> bool:
    return path.suffix.lower() in manifests.SUFFIXES | {".parquet"} or lhotse.kind_of(path) is not None


def read_table(path: Path, source: str, tell: Tell) -> list[Batch]:
    with errors_about(path):
        if path.suffix.lower() == ".parquet":
            batches = _parquet(path, source, tell)
        elif lhotse.kind_of(path):
            batches = in_batches(lhotse.source_of(path), path, path.parent, _records(path, lhotse.read_rows(path)))
        else:
            batches = _manifest(path, source, list(manifests.read_manifest(path)), tell)
        if not batches:
            raise TurncueError("has no rows")
        records = [record for batch in batches for record in batch.listed]
        if records and all(record.problem for record in records):
            raise TurncueError(f"no row can be read; the first: {records[0].problem}")
    return batches


def _records(path: Path, entries: Iterable[manifests.Entry]) -> list[Record]:
    unit = "row" if path.suffix.lower() in manifests.SPREADSHEETS | {".parquet"} else "line"
    named = ((f"{path} {unit} {number}", f"{path.stem}-{number}", row) for number, row in entries)
    return [Record(at, name, {}, row) if isinstance(row, str) else Record(at, name, row) for at, name, row in named]


def _manifest(path: Path, source: str, entries: Sequence[manifests.Entry], tell: Tell) -> list[Batch]:
    rows = [row for _, row in entries if isinstance(row, dict)]
    if rows and not any("audio" in columns.known_columns(row) for row in rows):
        raise TurncueError(columns.no_audio_column(rows[0]))
    _tell_unread(path, rows, tell)
    records = _records(path, ((n, row if isinstance(row, str) else columns.fields_of(row)) for n, row in entries))
    folder = _audio_folder(path, records)
    if any("pause_start" in columns.known_columns(row) for row in rows):
        records = list(turns_from_pauses(records, folder))
    given = [cells.cleaned(record.fields) for record in records if not record.problem]
    if 0 < (blank := sum(not {"label", "is_complete"} & fields.keys() for fields in given)) < len(given):
        tell(Notice(str(path), f"{blank} of {len(given)} rows have no label; each with speech counts as complete"))
    return in_batches(source, path, folder, records)


def _tell_unread(path: Path, rows: Sequence[columns.Fields], tell: Tell) -> None:
    if unread := columns.unread_columns(rows):
        tell(Notice(str(path), f"columns not read: {first_few(unread, 12)}"))


def _audio_folder(path: Path, records: Sequence[Record]) -> Path:
    """The manifest's own, unless none of its audio is there and some is where public corpora keep theirs."""
    here = path.parent
    names = [name for record in records[:_ROWS_LOOKED_AT] if (name := audio_path(record.fields.get("audio"), Path()))]
    folders = [here, *(here / name for name in _AUDIO_FOLDERS)]
    # Easy Turn's lists name their own folder: complete/complete_test.list has ./complete/real/1.wav.
    if any(name.parts[:1] == (here.name,) for name in names):
        folders.append(here.parent)
    return next((folder for folder in folders if any(is_file(folder / name) for name in names)), here)


def _parquet(path: Path, source: str, tell: Tell) -> list[Batch]:
    with open_parquet(path) as file:
        check_version(file)
        schema = file.schema_arrow
        if "audio" not in (known := columns.known_columns(schema.names)):
            raise TurncueError(columns.no_audio_column(schema.names))
        if len(set(schema.names)) < len(schema.names):
            raise TurncueError("two columns have the same name")
        if not _holds_audio(file, known["audio"]):
            return _manifest(path, source, list(enumerate(file.read().to_pylist(), start=1)), tell)
        if "pause_start" in known:
            raise TurncueError("has a row for each pause, so its audio must be in files that the rows name")
        texts = [column.name for column in schema if column.type in (pa.string(), pa.large_string())]
        first = next(file.iter_batches(_ROWS_LOOKED_AT, columns=texts), None)
        _tell_unread(path, [dict.fromkeys(schema.names) | row for row in (first and first.to_pylist()) or [{}]], tell)
        groups = [group for group in range(file.num_row_groups) if file.metadata.row_group(group).num_rows]
    return [Batch(source, path, path.parent, row_group=group) for group in groups]


def _holds_audio(file: pq.ParquetFile, column: str) -> bool:
    """Rather than only the names of files. A column of nothing but nulls takes almost no room."""
    if file.schema_arrow.field(column).type in (pa.string(), pa.large_string()):
        return False
    parts = [
        place
        for place in range(len(file.schema))
        if (name := file.schema.column(place).path).split(".")[0] == column and name != f"{column}.path"
    ]
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    return any(group.column(place).total_uncompressed_size > 200 for group in groups for place in parts)
