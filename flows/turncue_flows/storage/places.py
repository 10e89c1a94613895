"""A folder of files, on disk or in S3."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from turncue.core.errors import TurncueError
from turncue_flows.storage import s3


@dataclass(frozen=True)
class Place:
    """Names are paths within it, with forward slashes."""

    location: str

    @classmethod
    def at(cls, location: str | Path) -> Self:
        if s3.is_uri(location):
            return cls(str(location).rstrip("/"))
        if "://" in str(location):
            raise TurncueError(f"{location}: is neither a folder nor an s3:// URI")
        return cls(str(Path(location).expanduser().absolute()))

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: str) -> "Place":
        return Place(self.path_of(name))

    @property
    def is_local(self) -> bool:
        return not s3.is_uri(self.location)

    def path_of(self, name: str) -> str:
        return s3.child(self.location, name)

    def names(self) -> list[str]:
        if not self.is_local:
            return s3.names(self.location)
        start = len(self.location) + 1
        walk = os.walk(self.location, onerror=_unless_missing, followlinks=True)
        return [f"{folder}/{name}"[start:] for folder, _, names in walk for name in names]

    def has(self, name: str) -> bool:
        return Path(self.location, name).is_file() if self.is_local else "" in s3.listing(self.path_of(name))

    def open(self, name: str) -> BinaryIO:
        """Only what is read is fetched."""
        return Path(self.location, name).open("rb") if self.is_local else s3.open_object(self.path_of(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, content: bytes, *, is_private: bool = False) -> None:
        """Whole or not at all."""
        if not self.is_local:
            return s3.put(self.path_of(name), content)
        path = Path(self.location, name)
        path.parent.mkdir(0o700 if is_private else 0o777, parents=True, exist_ok=True)
        handle, hidden = tempfile.mkstemp(prefix=".", dir=path.parent)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(content)
            if not is_private:
                # As readable as what it replaces, or else as its folder.
                Path(hidden).chmod((path if path.exists() else path.parent).stat().st_mode & 0o666)
            Path(hidden).replace(path)
        finally:
            Path(hidden).unlink(missing_ok=True)

    def delete(self, names: Iterable[str]) -> None:
        if not self.is_local:
            return s3.delete(self.location, names)
        for name in names:
            Path(self.location, name).unlink(missing_ok=True)


def _unless_missing(error: OSError) -> None:
    """By itself, `os.walk` would pass over a folder that it may not read."""
    if not isinstance(error, FileNotFoundError):
        raise error
