"""What `--data` may name, cut into batches that can be read independently."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from turncue.audio import files
from turncue.corpus.forgotten import marked_in
from turncue.corpus.notices import Notice, Tell, errors_about, tell_nobody
from turncue.corpus.readers import cells, lhotse
from turncue.corpus.readers.batches import Batch, Record, in_batches
from turncue.corpus.readers.folders import read_folder, split_named
from turncue.corpus.readers.tables import is_table, read_table


def find_batches(
    paths: Sequence[Path], tell: Tell = tell_nobody, forgotten: frozenset[str] = frozenset()
) -> list[Batch]:
    """Refuses at once any path that cannot be data. To `forgotten` it adds those that the data's folders mark."""
    forgotten |= marked_in(*paths)
    batches = []
    for path in dict.fromkeys(_listing(path.absolute()) for path in paths):
        if path.is_dir():
            batches += read_folder(path, tell)
        elif is_table(path):
            batches += [replace(one, split=split_named(path, path.parent)) for one in read_table(path, path.stem, tell)]
        else:
            batches += _audio_file(path)
    # One name may be chance, but `train` beside `dev` or `test` is meant.
    if "train" in (named := {batch.split for batch in batches} - {None}) and len(named) > 1:
        tell(Notice("splits", "rows with no split take the one that their file or folder is named after"))
    else:
        batches = [replace(batch, split=None) for batch in batches]
    return [replace(batch, forgotten=forgotten) for batch in _with_unique_ids(batches)]


def _listing(path: Path) -> Path:
    """Lhotse's recordings stand for their supervisions, so that naming both gives each row once."""
    return lhotse.partner_of(path) if path.is_file() and lhotse.kind_of(path) == "recordings" else path


def _audio_file(path: Path) -> list[Batch]:
    with errors_about(path), files.open_file(path) as file:
        files.read_blocks(file)
    return in_batches(path.stem, path, path.parent, [Record(str(path), path.stem, {"audio": path.name})])


def _with_unique_ids(batches: Sequence[Batch]) -> Iterator[Batch]:
    """The second row with the id `a` becomes `a#2`."""
    uses = Counter[str]()
    for batch in batches:
        new_ids = {}
        for record in batch.records(only=["id"]):
            given = new = str(cells.cleaned({"id": record.fields.get("id")}).get("id", record.name))
            while uses[new]:
                uses[given] += 1
                new = new_ids[record.origin] = f"{given}#{uses[given]}"
            uses[new] += 1
        yield replace(batch, new_ids=new_ids)
