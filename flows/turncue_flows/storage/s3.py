"""S3 through boto3, which takes the endpoint and credentials from the environment."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from turncue.core.errors import TurncueError
from turncue_flows.core.threads import on_threads

SCHEME = "s3://"
_DELETES_AT_ONCE = 1000
_READ_AHEAD_BYTES = 2**16
_BODY_TRIES = 5


class Entry(NamedTuple):
    size: int
    modified: float


def is_uri(location: object) -> bool:
    return str(location).startswith(SCHEME)


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    # About half a minute of retries, unless the environment asks otherwise.
    retries = {"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", 7))}
    return boto3.Session().client("s3", config=Config(retries=retries, connect_timeout=5, max_pool_connections=64))


@contextmanager
def _at(uri: str) -> Iterator[tuple[str, str]]:
    """The bucket and key, with any failure as one line that names them."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, key = uri.removeprefix(SCHEME).partition("/")
    try:
        yield bucket, key.strip("/")
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise TurncueError(f"{uri}: {' '.join(str(error).split())}") from None


def listing(uri: str) -> dict[str, Entry]:
    """The objects in a folder by their paths within it, or the one object at `uri` under the empty name."""
    with _at(uri) as (bucket, prefix):
        pages = _client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {
            item["Key"].removeprefix(prefix).lstrip("/"): Entry(item["Size"], item["LastModified"].timestamp())
            for page in pages
            for item in page.get("Contents", [])
            if not item["Key"].endswith("/") and (not prefix or f"{item['Key']}/".startswith(f"{prefix}/"))
        }


def names(uri: str) -> list[str]:
    """Those of the objects in a folder."""
    return list(filter(None, listing(uri)))


class RangeReader(io.RawIOBase):
    """Each read is a request for that range."""

    def __init__(self, uri: str, size: int) -> None:
        self._uri, self._size, self._position = uri, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._next(self._size)

    def _next(self, most: int) -> bytes:
        if (end := min(self._size, self._position + most)) <= self._position:
            return b""
        with _at(self._uri) as (bucket, key):
            content = _get(bucket, key, f"bytes={self._position}-{end - 1}")
        self._position += len(content)
        return content


def _get(bucket: str, key: str, byte_range: str, tries: int = _BODY_TRIES) -> bytes:
    """boto3 retries a request, but not a reply that breaks off, which days of training are sure to meet."""
    from botocore.exceptions import BotoCoreError

    body = _client().get_object(Bucket=bucket, Key=key, Range=byte_range)["Body"]
    try:
        return body.read()
    except BotoCoreError:
        if tries == 1:
            raise
    return _get(bucket, key, byte_range, tries - 1)


def open_object(uri: str) -> BinaryIO:
    with _at(uri) as (bucket, key):
        size = _client().head_object(Bucket=bucket, Key=key)["ContentLength"]
    return io.BufferedReader(RangeReader(uri, size), _READ_AHEAD_BYTES)


def child(uri: str, name: str) -> str:
    return f"{uri.rstrip('/')}/{name}".rstrip("/")


def download(
    uri: str, path: Path, wanted: Callable[[Path, Entry], bool] | None = None, pattern: str = "*"
) -> list[Path]:
    """Brings `path` up to date with an object or a folder of them, and returns every file that belongs there."""
    entries = {name: entry for name, entry in listing(uri).items() if fnmatch(name, pattern)}
    if escaping := [name for name in entries if ".." in Path(name).parts]:
        raise TurncueError(f"{child(uri, escaping[0])}: a key with .. in it cannot be a file's name")

    def fetch(name: str) -> None:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        with _at(child(uri, name)) as place:
            _client().download_file(*place, str(path / name))
        os.utime(path / name, (entries[name].modified,) * 2)

    _each(fetch, [name for name, entry in entries.items() if (wanted or is_stale)(path / name, entry)])
    return [path / name for name in entries]


def is_stale(file: Path, entry: Entry) -> bool:
    return not file.is_file() or file.stat().st_size != entry.size or file.stat().st_mtime < entry.modified - 1e-3


def upload(files: Iterable[tuple[Path, str]]) -> None:
    def send(pair: tuple[Path, str]) -> None:
        with _at(pair[1]) as place:
            _client().upload_file(str(pair[0]), *place)

    _each(send, list(files))


def copy(source: str, target: str) -> None:
    """Within S3, in parts if it is large. None of it passes through this machine."""
    with _at(source) as (bucket, key), _at(target) as place:
        _client().copy({"Bucket": bucket, "Key": key}, *place)


def put(uri: str, content: bytes) -> None:
    with _at(uri) as (bucket, key):
        _client().put_object(Bucket=bucket, Key=key, Body=content)


def delete(folder: str, names: Iterable[str]) -> None:
    remaining = iter(names)
    with _at(folder) as (bucket, prefix):
        while keys := [{"Key": child(prefix, name).lstrip("/")} for name in islice(remaining, _DELETES_AT_ONCE)]:
            if errors := _client().delete_objects(Bucket=bucket, Delete={"Objects": keys}).get("Errors"):
                raise TurncueError(f"{folder}: cannot delete {errors[0]['Key']}: {errors[0]['Message']}")


def _each(work: Callable[[Any], None], items: list[Any]) -> None:
    _client()  # making one is not safe on several threads
    on_threads(work, items)
