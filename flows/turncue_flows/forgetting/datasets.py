"""Datasets in a DVC cache or remote. Only the shards that hold the rows are fetched and written again."""

import hashlib
import io
import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dvc_data.hashfile.tree import Tree

from turncue.core.errors import TurncueError
from turncue_flows.core.threads import on_threads
from turncue_flows.forgetting.rows import Step, Subjects, counted
from turncue_flows.storage.changes import Change, changes_in
from turncue_flows.storage.places import Place

_OBJECTS, _LISTING = "files/md5", ".dir"
_OBJECT = re.compile(r"[0-9a-f]{2}/[0-9a-f]{30}(\.dir)?")
_SHARD = re.compile(r"(train|dev|test)-\d+\.parquet")

Listing = dict[str, str]  # each file's MD5, by its name


class Datasets:
    """Those in one storage. It may also hold others' data, which is left alone."""

    def __init__(self, storage: Place, subjects: Subjects) -> None:
        self.storage, self._subjects, self._objects = storage, subjects, storage / _OBJECTS
        self.earlier_changes = changes_in(storage)
        stored = {name.replace("/", "") for name in self._objects.names() if _OBJECT.fullmatch(name)}
        hashes = [name.removesuffix(_LISTING) for name in stored if name.endswith(_LISTING)]
        listings = dict(zip(hashes, on_threads(self._listing, hashes), strict=True))
        own = {name: files for name, files in listings.items() if all(map(_SHARD.fullmatch, files))}
        shards = {md5 for files in own.values() for md5 in files.values()} & stored
        # A push or a deletion that was cut short leaves shards that no dataset lists.
        listed = {md5 for files in listings.values() for md5 in files.values()}
        unlisted = [name for name in stored - listed if not name.endswith(_LISTING)]
        candidates = [*shards, *(name for name in unlisted if self._is_shard(name))]
        found = zip(candidates, on_threads(self._places_in, candidates), strict=True)
        self._shards = {md5: places for md5, places in found if places}
        self._listings = {name: files for name, files in own.items() if self._shards.keys() & set(files.values())}

    @property
    def to_change(self) -> dict[str, Counter[str]]:
        """For each dataset that holds their rows, how many are in each split."""
        return {name: self._rows_in(files) for name, files in self._listings.items()}

    def steps(self) -> Iterator[Step]:
        if self._shards:
            rows = counted(sum(map(len, self._shards.values())), "row")
            what = f"take {rows} out of {counted(len(self._listings), 'dataset')} in {self.storage}"
            yield Step(what, self._rewrite)

    def _rewrite(self) -> None:
        """Nothing is deleted before what replaces it is stored."""
        replaced = {md5: self._without_their_rows(md5) for md5 in self._shards}
        for name, files in self._listings.items():
            kept = {file: new for file, md5 in files.items() if (new := replaced.get(md5, md5))}
            tree = Tree.from_list([{"md5": md5, "relpath": file} for file, md5 in kept.items()])
            successor = self._store(tree.as_bytes(), _LISTING) if kept else None
            today, keys = datetime.now(UTC).date(), sorted(self._subjects.keys)
            Change(date=today, keys=keys, rows=self._rows_in(files), successor=successor).write(self.storage, name)
        self._objects.delete([_path_of(name + _LISTING) for name in self._listings])
        self._objects.delete(list(map(_path_of, self._shards)))

    def _rows_in(self, files: Listing) -> Counter[str]:
        rows = Counter[str]()
        for file, md5 in files.items():
            rows[file.split("-")[0]] += len(self._shards.get(md5, []))
        return +rows

    def _without_their_rows(self, md5: str) -> str | None:
        """The new shard's MD5, unless no row is left."""
        table = pq.read_table(io.BytesIO(self._objects.read(_path_of(md5))))
        if not len(kept := table.take(np.delete(np.arange(len(table)), self._shards[md5]))):
            return None
        pq.write_table(kept, file := io.BytesIO(), use_dictionary=False)
        return self._store(file.getvalue())

    def _store(self, content: bytes, suffix: str = "") -> str:
        md5 = hashlib.md5(content, usedforsecurity=False).hexdigest()
        self._objects.write(_path_of(md5 + suffix), content)
        return md5

    def _listing(self, name: str) -> Listing:
        path = _path_of(name + _LISTING)
        try:
            return {entry["relpath"]: entry["md5"] for entry in json.loads(self._objects.read(path))}
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise TurncueError(f"{self._objects.path_of(path)}: is damaged; restore or delete it") from None

    def _is_shard(self, md5: str) -> bool:
        """Only a dataset's shard has turncue's mark and one split throughout."""
        with self._objects.open(_path_of(md5)) as file, suppress(pa.ArrowInvalid):
            parquet = pq.ParquetFile(file)
            if any(key.startswith(b"turncue.") for key in parquet.schema_arrow.metadata or {}):
                return parquet.read(["split"])["split"].unique().to_pylist() in (["train"], ["dev"], ["test"])
        return False

    def _places_in(self, md5: str) -> list[int]:
        with self._objects.open(_path_of(md5)) as file:
            if (places := self._subjects.places_in(file)) is None:
                raise TurncueError(f"{self._objects.path_of(_path_of(md5))}: is damaged; restore or delete it")
            return places


def _path_of(name: str) -> str:
    return f"{name[:2]}/{name[2:]}"


def checkout_steps(repository: Path, subjects: Subjects) -> Iterator[Step]:
    """The workdir's own copy of each dataset, which `restore` does not need."""
    shards = [shard.relative_to(repository).as_posix() for shard in repository.glob("[!.]*/*.parquet")]
    folders = sorted({(repository / name).parent for name in subjects.holding_them(Place.at(repository), shards)})
    if folders:
        yield Step(
            f"delete the copies of {counted(len(folders), 'dataset')} in {repository}", partial(_remove, folders)
        )


def _remove(folders: list[Path]) -> None:
    for folder in folders:
        folder.with_suffix(".dvc").unlink(missing_ok=True)
        shutil.rmtree(folder)
