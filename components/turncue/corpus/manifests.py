"""CSV and JSON Lines manifests, and the many names that their columns go by."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from turncue.errors import TurncueError

SUFFIXES = frozenset({".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".list"})
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_NAMES = {
    "audio": "audio audio_filepath audio_path audio_file file_name filename file file_path filepath path wav",
    "text": "text sentence transcript transcription txt",
    "speaker": "speaker speaker_id client_id",
    "recording": "recording recording_id source_id",
    "language": "language lang locale",
    "start": "start offset start_time",
    "end": "end end_time",
}
_PLAIN_NAMES = (
    "id label label_by label_how split source channel duration sample_rate words speech playback intent_time "
    "silence_spans"
)

Fields = dict[str, Any]


def _normalised(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def known_columns(names: Iterable[str]) -> dict[str, str]:
    """For each field that the columns supply, the column that supplies it. Earlier aliases win."""
    given = {_normalised(name): name for name in names}
    aliases = {field: names.split() for field, names in _NAMES.items()} | {
        name: [name] for name in _PLAIN_NAMES.split()
    }
    found = {field: [given[alias] for alias in names if alias in given] for field, names in aliases.items()}
    return {field: columns[0] for field, columns in found.items() if columns}


def read_manifest(path: Path) -> Iterator[tuple[int, Fields | str]]:
    """Each row's line number, with its fields or with the reason why it cannot be read."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from _csv_rows(file) if path.suffix.lower() in (".csv", ".tsv") else _json_rows(file)
    except UnicodeDecodeError:
        raise TurncueError("not UTF-8 text; save it as UTF-8") from None


def _json_rows(file: TextIO) -> Iterator[tuple[int, Fields | str]]:
    for number, line in enumerate(file, start=1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except json.JSONDecodeError as error:
            yield number, f"not JSON ({error.msg} at column {error.colno}); each line must hold one object"
            continue
        if isinstance(row, dict):
            yield number, {field: row[column] for field, column in known_columns(row).items()}
        else:
            yield number, "each line must hold one JSON object"


def _find_header(file: TextIO) -> tuple[int, str, list[str]]:
    """The header is the line, under any title, that names the audio column and the most other known ones."""
    candidates = []
    for number, line in enumerate(islice(file, _TITLE_LINES), start=1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if "audio" in (columns := known_columns(cells)):
                candidates.append(((len(columns), len(cells)), number, delimiter, cells))
    if not candidates:
        raise TurncueError("no header names an audio column (audio, path or file_name)")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _csv_rows(file: TextIO) -> Iterator[tuple[int, Fields | str]]:
    header_line, delimiter, header = _find_header(file)
    names = [_normalised(name) for name in header]
    places = {field: header.index(column) for field, column in known_columns(header).items()}
    if repeated := [names[place] for place in places.values() if names.count(names[place]) > 1]:
        raise TurncueError(f"line {header_line}: two columns are called {repeated[0]}")
    file.seek(0)
    reader = csv.reader(islice(file, header_line, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        number = header_line + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield number, f"broken quoting, up to line {header_line + reader.line_num} ({error})"
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            yield number, f"{len(cells)} cells under {len(header)} columns; quote text that contains {delimiter!r}"
        elif any(cell.strip() for cell in cells) and cells != header:
            yield number, {field: cells[place] for field, place in places.items() if place < len(cells)}
