"""What became of a dataset from which a caller was removed. The record lies beside the dataset, and moves with it."""

import datetime
from collections.abc import Callable, Iterator

from pydantic import Field

from turncue.core.config import Config
from turncue.core.formats import read_record
from turncue_flows.core.threads import on_threads
from turncue_flows.storage.places import Place

FORMAT_VERSION = 1
_FOLDER = "changed"


class Change(Config, extra="ignore"):
    format_version: int = FORMAT_VERSION
    date: datetime.date
    keys: list[str] = Field(description="Of the callers and calls that were forgotten.")
    rows: dict[str, int] = Field(description="How many each split lost.")
    successor: str | None = Field(pattern="^[0-9a-f]{32}$", description="The hash of what is left, if anything is.")

    def write(self, storage: Place, data_hash: str) -> None:
        storage.write(f"{_FOLDER}/{data_hash}.json", self.model_dump_json(indent=1).encode())


def change_of(storage: Place, data_hash: str) -> Change | None:
    if not storage.has(name := f"{_FOLDER}/{data_hash}.json"):
        return None
    return read_record(Change, storage.read(name), storage.path_of(name))


def changes_in(storage: Place) -> dict[str, Change]:
    hashes = [name.removesuffix(".json") for name in (storage / _FOLDER).names() if name.endswith(".json")]
    changes = on_threads(lambda data_hash: change_of(storage, data_hash), hashes)
    return {data_hash: change for data_hash, change in zip(hashes, changes, strict=True) if change}


def history(data_hash: str | None, find: Callable[[str], Change | None]) -> Iterator[Change]:
    """Each change of a dataset and then of what was left of it."""
    while data_hash and (change := find(data_hash)):
        yield change
        data_hash = change.successor
