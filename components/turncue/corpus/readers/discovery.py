"""The files under a path that was given as data, for audio and tape recipes alike."""

import glob
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from turncue.audio.files import SUFFIXES
from turncue.corpus.notices import Notice, Tell, first_few
from turncue.corpus.readers import lhotse


def visible_files(folder: Path) -> list[Path]:
    """Links that lead to a folder, or nowhere, are among them, so that they are named when they are skipped."""
    listed = (path for path in sorted(folder.rglob("*")) if path.is_file() or path.is_symlink())
    kinds = {path: lhotse.kind_of(path) for path in listed if not _hidden(path.relative_to(folder))}
    # Lhotse's recordings are read through their supervisions, and those through their cuts where there are any.
    wanted = "cuts" if "cuts" in kinds.values() else "supervisions"
    return [path for path, kind in kinds.items() if kind in (None, wanted)]


def audio_among(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in SUFFIXES]


def source_in(folder: Path, table: Path) -> str:
    """Shards are named by number, and make one source; a file with a plain name is a source of its own."""
    return folder.name if folder.is_dir() and _is_shard(table) else table.stem


def _is_shard(table: Path) -> bool:
    """`part100` is one if it has fellows. Alone, the number belongs to the name, as in `speechocean762`."""
    if named := re.fullmatch(r"(.*[^\W\d_])[1-9]\d{2,}", table.stem):
        return any(other != table for other in table.parent.glob(f"{glob.escape(named[1])}[0-9]*{table.suffix}"))
    return table.stem[-3:].isdigit()


def _hidden(path: Path) -> bool:
    return any(part.startswith((".", "~$")) or part == "__MACOSX" for part in path.parts)


def tell_skipped(folder: Path, skipped: Sequence[Path], why: str, tell: Tell) -> None:
    if skipped:
        kinds = Counter(path.suffix.lower() or "with no suffix" for path in skipped)
        counts = first_few((f"{count} {kind}" for kind, count in kinds.most_common()), 8)
        names = first_few(path.relative_to(folder).as_posix() for path in skipped)
        files = "1 file" if len(skipped) == 1 else f"{len(skipped)} files"
        tell(Notice(str(folder), f"skipped {files} ({counts}) {why}: {names}"))
