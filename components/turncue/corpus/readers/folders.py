"""A folder as batches: its manifests of every kind, and the audio that none of them lists."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from turncue.audio import files
from turncue.core.errors import TurncueError
from turncue.corpus.notices import Notice, Tell
from turncue.corpus.readers import cells, lhotse
from turncue.corpus.readers.batches import Batch, Record, audio_path, in_batches, is_file
from turncue.corpus.readers.columns import LABEL_WORDS, Fields
from turncue.corpus.readers.discovery import audio_among, source_in, tell_skipped, visible_files
from turncue.corpus.readers.manifests import SPREADSHEETS
from turncue.corpus.readers.tables import is_table, read_table

_COMMON_VOICE_EXTRAS = frozenset(
    {"invalidated.tsv", "reported.tsv", "clip_durations.tsv", "validated_sentences.tsv", "unvalidated_sentences.tsv"}
)
_BYTES_LOOKED_AT = 2**20
_NOT_UNDERSTOOD_SHOWN = 3


def read_folder(folder: Path, tell: Tell) -> list[Batch]:
    visible = visible_files(folder)
    audio = audio_among(visible)
    extras = [path for path in visible if path.name in _COMMON_VOICE_EXTRAS and (path.parent / "clips").is_dir()]
    tables = [path for path in visible if is_table(path) and path not in extras]
    batches, not_understood = _read_tables(folder, tables, tell)

    mentioned = {_real(file) for batch in batches for file in batch.files()}
    unlisted = [path for path in audio if _real(path) not in mentioned]
    others = sorted({*visible} - {*audio, *tables, *extras})
    _refuse_lost_labels(not_understood, others, unlisted)
    for path, cause in list(not_understood.items())[:_NOT_UNDERSTOOD_SHOWN]:
        tell(Notice(str(path), f"not understood as a manifest: {cause.removeprefix(f'{path}: ')}"))
    tell_skipped(folder, list(not_understood)[_NOT_UNDERSTOOD_SHOWN:], "not understood as manifests either", tell)
    tell_skipped(folder, others, "as neither audio nor a manifest", tell)
    tell_skipped(folder, extras, "as Common Voice's lists of rejected clips, and its statistics", tell)

    for under, why in _excluded_folders(batches, extras).items():
        tell_skipped(folder, [path for path in unlisted if path.is_relative_to(under)], why, tell)
        unlisted = [path for path in unlisted if not path.is_relative_to(under)]
    if batches and unlisted:
        tell(Notice(str(folder), f"no manifest lists {len(unlisted)} of its audio files, which are read without one"))
    batches = _merged(batches) + _unlisted_batches(folder, unlisted)
    if not batches:
        raise TurncueError(next(iter(not_understood.values()), f"{folder}: holds no audio or Parquet files"))
    return batches


def split_named(path: Path, top: Path) -> str | None:
    """By a file's name, as in test.csv, or else by that of a folder from `top` down."""
    names = path.relative_to(top.parent).with_suffix("").parts if path != top else (top.stem,)
    return next(filter(None, map(cells.split_in_name, reversed(names))), None)


def _real(path: Path) -> Path:
    return path.resolve() if is_file(path) else path


def _read_tables(folder: Path, tables: Sequence[Path], tell: Tell) -> tuple[list[Batch], dict[Path, str]]:
    """Their batches, and the reason for each that may be no manifest at all."""
    batches, not_understood, told = [], {}, set()

    def tell_once(notice: Notice) -> None:
        """Shards have the same columns."""
        if notice.cause not in told:
            told.add(notice.cause)
            tell(notice)

    for path in tables:
        is_parquet = path.suffix.lower() == ".parquet"
        source = source_in(folder, path) if is_parquet else folder.name
        try:
            batches += [replace(one, split=split_named(path, folder)) for one in read_table(path, source, tell_once)]
        except TurncueError as error:
            if is_parquet or lhotse.kind_of(path) or path.stem.lower() in ("metadata", "manifest", "labels"):
                raise
            not_understood[path] = str(error)
    return batches, not_understood


def _refuse_lost_labels(not_understood: dict[Path, str], others: Sequence[Path], unlisted: Sequence[Path]) -> None:
    """To go on without a table that describes the audio would be to guess every label."""
    names, stems = {path.name.lower() for path in unlisted}, {path.stem.lower() for path in unlisted}
    for path in [*not_understood, *(path for path in others if path.suffix.lower() == ".txt")] if unlisted else []:
        with files.open_file(path) as file:
            text = file.read(_BYTES_LOOKED_AT).replace(b"\0", b"").decode(errors="replace").lower()
        words = {word.strip() for between in (r'[,;\t|"/\\\r\n]', r"[\s/]") for word in re.split(between, text)}
        lists_audio = len(words & names) >= 2 or len(words & stems) >= max(2, len(stems) / 2)
        has_labels = bool(words & LABEL_WORDS and words & (names | stems))
        if path not in not_understood:
            cause = f"{path}: plain text is no manifest; save it as CSV, with the columns audio and label"
            lists_audio = lists_audio and has_labels
        else:
            cause = not_understood[path]
            lists_audio = lists_audio or has_labels or path.suffix.lower() in SPREADSHEETS
        if lists_audio:
            raise TurncueError(f"{cause}. It seems to describe the audio beside it: mend it, or move it away")


def _excluded_folders(batches: Sequence[Batch], extras: Sequence[Path]) -> dict[Path, str]:
    """Where audio that no row names must stay out, and why."""
    excluded = {path.parent / "clips": "that Common Voice rejected or does not list" for path in extras}
    for batch in batches:
        for record in batch.listed:
            if not is_file(audio_path(record.fields.get("audio"), batch.folder)):
                why = f"that no row names, as a bad row of {batch.path.name} may mean any of them"
                # Lhotse's paths start from the working folder, and other manifests' may lead out of their own.
                under = [batch.folder, *(file.parent for file in batch.files())]
                excluded = dict.fromkeys(under, why) | excluded
                break
    return excluded


def _merged(batches: Sequence[Batch]) -> list[Batch]:
    """A clip that several manifests list is one row, with the columns of them all."""
    first: dict[tuple[object, ...], tuple[Path, list[Record], int]] = {}
    kept: list[list[Record]] = [[] for _ in batches]
    # Common Voice's validated.tsv lists the clips of train.tsv, dev.tsv and test.tsv again.
    for batch, rows in sorted(zip(batches, kept, strict=True), key=lambda pair: pair[0].split is None):
        for record in batch.listed:
            if file := audio_path(record.fields.get("audio"), batch.folder):
                fields = cells.cleaned(record.fields)
                clip = (os.path.normpath(file), *(str(fields.get(name)) for name in ("start", "end", "channel")))
                manifest, earlier, place = first.setdefault(clip, (batch.path, rows, len(rows)))
                if manifest != batch.path:
                    earlier[place] = _joined(earlier[place], fields, record.origin)
                    continue
            rows.append(record)
    merged = (replace(batch, listed=rows) for batch, rows in zip(batches, kept, strict=True))
    return [batch for batch in merged if batch.listed or batch.row_group is not None]


def _joined(record: Record, more: Fields, origin: str) -> Record:
    if record.problem:
        return record
    fields = cells.cleaned(record.fields)
    for name in sorted({"label", "is_complete", "split"} & fields.keys() & more.keys()):
        if str(fields[name]).lower() != str(more[name]).lower():
            return replace(record, fields={}, problem=f"its {name} is {fields[name]!r}, but {more[name]!r} in {origin}")
    return replace(record, fields=more | fields)


def _unlisted_batches(folder: Path, audio: Sequence[Path]) -> list[Batch]:
    by_split = defaultdict(list)
    for path in audio:
        name = path.relative_to(folder)
        record = Record(str(path), name.with_suffix("").as_posix(), {"audio": name.as_posix()})
        by_split[split_named(path.parent, folder)].append(record)
    return [
        replace(batch, split=split)
        for split, records in by_split.items()
        for batch in in_batches(folder.name, folder, folder, records)
    ]
