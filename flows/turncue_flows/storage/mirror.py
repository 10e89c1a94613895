"""The workdir's copy in S3, through which machines that share no disk see each other's files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from turncue.core.errors import TurncueError
from turncue_flows.storage import s3
from turncue_flows.storage.workdir import Workdir

if TYPE_CHECKING:
    from turncue.training.records import Folder

INPUTS = "inputs"
_UNSHARED = ("lock", "*.partial")


@dataclass(frozen=True)
class Mirror:
    """With no `uri` the local folder is all there is, and only data from S3 is fetched."""

    root: Path
    uri: str | None = None

    @classmethod
    def of(cls, root: Path, storage: str | None) -> "Mirror":
        return cls(root, s3.child(str(storage), "work") if s3.is_uri(storage) else None)

    def uri_of(self, path: Path) -> str | None:
        path = Path(os.path.normpath(path))
        if path.is_relative_to(self.root / INPUTS):
            return s3.SCHEME + path.relative_to(self.root / INPUTS).as_posix()
        if self.uri and path.is_relative_to(self.root):
            return s3.child(self.uri, path.relative_to(self.root).as_posix())
        return None

    def local_data(self, location: str | Path) -> Path:
        """Data in S3 gets an exact copy here, so what is deleted there is not trained on again."""
        if not s3.is_uri(location):
            return Path(location)
        Workdir(self.root).create()
        path = self.root / INPUTS / str(location).removeprefix(s3.SCHEME).lstrip("/")
        if ".." in path.parts or not (files := s3.download(str(location), path)):
            raise TurncueError(f"{location}: no such file or folder")
        for gone in set(_files(path)) - set(files):
            gone.unlink()
        return path

    def pull(self, *paths: Path, pattern: str = "*") -> None:
        """Of a folder, only the files whose path within it matches `pattern`."""
        for path in paths:
            if uri := self.uri_of(path):
                s3.download(uri, path, pattern=pattern)

    def pull_once(self, *paths: Path) -> None:
        """For files that several workers on a machine may want at the same time. One fetches, and the others wait."""
        if any(map(self.uri_of, paths)):
            self.root.mkdir(parents=True, exist_ok=True)
            with FileLock(self.root / "fetching.partial"):
                self.pull(*paths)

    @contextmanager
    def borrowed(self, *paths: Path, keep: bool = False) -> Iterator[None]:
        """Pulls them, and afterwards removes those that were not here before."""
        fetched = [file for path in paths if (uri := self.uri_of(path)) for file in _fetch_new(uri, path)]
        try:
            yield
        finally:
            for file in [] if keep else fetched:
                file.unlink(missing_ok=True)

    def streamed(self, folder: Path) -> "Folder":
        """A finished stage's folder, of which only the bytes that are read are fetched."""
        from turncue_flows.storage.streaming import StreamedFolder

        return StreamedFolder(folder, uri) if (uri := self.uri_of(folder)) else folder

    def filesystem(self) -> Any:
        """The workdir's storage as Ray's libraries take it, in which `arrow_path` names a file."""
        from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem

        if not self.uri:
            return LocalFileSystem()
        from s3fs import S3FileSystem

        # Arrow's own S3 client finds its region and credentials in other ways than boto3 does.
        return PyFileSystem(FSSpecHandler(S3FileSystem(use_listings_cache=False)))

    def arrow_path(self, path: Path) -> str:
        return (self.uri_of(path) or str(path)).removeprefix(s3.SCHEME)

    def copy(self, source: Path, target: Path) -> None:
        """From one stage's folder to another's, where they are stored."""
        target.parent.mkdir(parents=True, exist_ok=True)
        if self.uri:
            s3.copy(str(self.uri_of(source)), str(self.uri_of(target)))
        else:
            shutil.copyfile(source, target)

    def pull_longer(self, log: Path) -> None:
        """For a file that only grows, or a folder of them, whose writer may be on this machine."""
        if uri := self.uri_of(log):
            s3.download(uri, log, lambda file, entry: not file.exists() or file.stat().st_size < entry.size)

    def push(self, *files: Path) -> None:
        s3_files = [(file, uri) for file in files if (uri := self.uri_of(file))]
        if s3_files:
            s3.upload(s3_files)
        for file, _ in s3_files:
            file.touch()  # or the copy would look newer

    def push_missing(self, folder: Path, but: str = "") -> None:
        """What S3 has is kept, since a local file of that name may be left from a task that died."""
        if uri := self.uri_of(folder):
            present = {folder / name for name in (*s3.listing(uri), but)}
            self.push(*(file for file in _files(folder) if file not in present))

    def remove(self, folder: Path) -> None:
        """For scratch files, so what cannot be removed is left to pruning."""
        shutil.rmtree(folder, ignore_errors=True)
        if uri := self.uri_of(folder):
            with suppress(TurncueError):
                s3.delete(uri, s3.listing(uri))

    def glob(self, folder: Path, pattern: str) -> list[Path]:
        """The files of a finished stage, without fetching them."""
        if not (uri := self.uri_of(folder)):
            return sorted(folder.glob(pattern))
        return sorted(folder / name for name in s3.listing(uri) if "/" not in name and fnmatch(name, pattern))


def _fetch_new(uri: str, path: Path) -> set[Path]:
    before = {path} if path.is_file() else set(_files(path))
    return set(s3.download(uri, path)) - before


def _files(path: Path) -> list[Path]:
    return [
        Path(folder, name)
        for folder, _, names in os.walk(path, followlinks=True)
        for name in names
        if not any(fnmatch(name, pattern) for pattern in _UNSHARED)
    ]
