"""The rows of CSV, JSON and spreadsheet manifests, under their own column names."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from turncue.audio.files import open_file
from turncue.core.errors import TurncueError
from turncue.corpus.readers.columns import Fields, known_columns, no_audio_column, normalised

SPREADSHEETS = frozenset({".xlsx", ".xls", ".ods"})
SUFFIXES = frozenset({".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".list"}) | SPREADSHEETS
MAX_TEXT_BYTES = 2 * 2**30
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50

Entry = tuple[int, Fields | str]  # a line's number, with a row or the reason why it gives none


def read_manifest(path: Path) -> Iterator[Entry]:
    if (suffix := path.suffix.lower()) in SPREADSHEETS:
        return _spreadsheet_rows(path)
    text = read_text(path)
    return _csv_rows(_lines(text)) if suffix in (".csv", ".tsv") else _json_rows(text)


def read_text(path: Path) -> str:
    with open_file(path) as file:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise TurncueError(f"is larger than {MAX_TEXT_BYTES // 2**30} GB; split it")
        try:
            return file.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise TurncueError("not UTF-8 text; save it as UTF-8") from None


def _lines(text: str) -> list[str]:
    """A table that was pasted from a chat comes between fences."""
    return ["\n" if line.startswith("```") else line for line in io.StringIO(text, newline="")]


def _json_rows(text: str) -> Iterator[Entry]:
    """One object a line, or one list of objects, whose places then stand for lines."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("["):
            raise TurncueError(f"not JSON ({error}); it must be one list, or each line must hold one object") from None
    else:
        yield from enumerate(map(_json_object, whole if isinstance(whole, list) else [whole]), start=1)
        return
    for number, line in enumerate(_lines(text), start=1):
        try:
            if line.strip():
                yield number, _json_object(json.loads(line))
        except (ValueError, RecursionError) as error:
            yield number, f"not JSON ({getattr(error, 'msg', error)}); each line must hold one object"


def _json_object(value: Any) -> Fields | str:
    return value if isinstance(value, dict) else "each row must be one JSON object"


def _find_header(candidates: Sequence[tuple[int, str, list[str]]]) -> tuple[int, str, list[str]]:
    """The header is the line, under any title, that names the audio column and the most other known ones."""
    if not (headers := [one for one in candidates if "audio" in known_columns(one[2])]):
        widest: list[str] = max((cells for _, _, cells in candidates), key=len, default=[])
        raise TurncueError(no_audio_column(widest))
    number, place, header = max(headers, key=lambda one: (len(known_columns(one[2])), len(one[2])))
    names = [normalised(name) for name in header]
    if repeated := [name for name in known_columns(header).values() if names.count(normalised(name)) > 1]:
        raise TurncueError(f"line {number}: two columns are called {normalised(repeated[0])}")
    return number, place, header


def _csv_rows(lines: list[str]) -> Iterator[Entry]:
    candidates = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for number, line in enumerate(lines[:_TITLE_LINES], start=1)
        for delimiter in _DELIMITERS
        if len(line) < csv.field_size_limit()
    ]
    header_line, delimiter, header = _find_header(candidates)
    body = lines[header_line:]
    rows = list(_csv_cells(body, header_line, delimiter, quoted=True))
    # Tab-separated text often has no quoting, and then a quotation mark is only a character. Common Voice's is so.
    if delimiter == "\t" and ("client_id\tpath" in lines[header_line - 1] or any(_ran_on(cells) for _, cells in rows)):
        rows = list(_csv_cells(body, header_line, delimiter, quoted=False))
    return _under_header(header, rows, f"quote text that contains {delimiter!r}")


def _csv_cells(lines: list[str], above: int, delimiter: str, quoted: bool) -> Iterator[tuple[int, list[str] | str]]:
    quotechar = '"' if quoted else None
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quotechar, skipinitialspace=True, strict=True)
    while reader.line_num < len(lines):
        number = above + reader.line_num + 1
        try:
            yield number, next(reader)
        except csv.Error as error:
            yield number, f"broken quoting, up to line {above + reader.line_num} ({error})"


def _ran_on(cells: list[str] | str) -> bool:
    return isinstance(cells, str) or any("\t" in cell and len(cell.splitlines()) > 1 for cell in cells)


def _under_header(header: list[str], rows: Iterable[tuple[int, list[str] | str]], advice: str) -> Iterator[Entry]:
    for number, cells in rows:
        if isinstance(cells, str):
            yield number, cells
        elif any(cell.strip() for cell in cells[len(header) :]):
            yield number, f"{len(cells)} cells under {len(header)} columns; {advice}"
        elif any(cell.strip() for cell in cells) and cells != header:
            yield number, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))


def _spreadsheet_rows(path: Path) -> Iterator[Entry]:
    try:
        with open_file(path) as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except (CalamineError, OSError) as error:
        raise TurncueError(f"not a spreadsheet that can be read ({error})") from None
    texts = {one.name: [list(map(str, row)) for row in one.to_python(skip_empty_area=False)] for one in sheets}
    candidates = [
        (number, name, cells) for name, rows in texts.items() for number, cells in enumerate(rows[:_TITLE_LINES], 1)
    ]
    header_line, sheet, header = _find_header(candidates)
    if others := [name for _, name, cells in candidates if name != sheet and "audio" in known_columns(cells)]:
        raise TurncueError(f"the sheets {sheet!r} and {others[0]!r} both list audio; save each as a file of its own")
    return _under_header(header, islice(enumerate(texts[sheet], 1), header_line, None), "give each column a name")
