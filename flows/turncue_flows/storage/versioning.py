"""Datasets in DVC, in a repository of their own that needs no git."""

import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from turncue.core.errors import TurncueError
from turncue_flows.core import console
from turncue_flows.storage import s3
from turncue_flows.storage.changes import change_of, history
from turncue_flows.storage.places import Place

_REMOTE = "storage"


def add(dataset: Path, repository: Path, remote: str | None) -> tuple[Path, str]:
    """Moves `dataset` into DVC's care. Returns its `.dvc` pointer, which sits beside it, and its hash."""
    repository.mkdir(parents=True, exist_ok=True)
    with FileLock(repository / "turncue.lock"), _opened(repository, remote, "push the dataset to") as repo:
        incoming = repository / "incoming"
        shutil.rmtree(incoming, ignore_errors=True)
        dataset.rename(incoming)
        data_hash = repo.add(str(incoming))[0].outs[0].hash_info.value.removesuffix(".dir")
        pointer = _name_by_hash(incoming, data_hash)
        if remote:
            repo.push(str(pointer), remote=_REMOTE)
    return pointer, data_hash


def storage_of(repository: Path, remote: str | None) -> str:
    """Where `restore` will find a dataset. DVC's own cache is laid out as a remote is."""
    return _url(remote or str(repository / ".dvc/cache"))


def restore(tags: Mapping[str, str], target: Path, storage: str | None = None) -> str:
    """The dataset of a model version with these tags, with every file checked against its hash, which it returns."""
    if "dataset" not in tags:
        raise TurncueError("that version was not trained with this registry, and names no dataset")
    if target.exists() and any(target.iterdir()):
        raise TurncueError(f"{target}: is not empty")
    target.parent.mkdir(parents=True, exist_ok=True)
    data_hash = _what_is_left_of(tags["data_hash"], storage or tags["storage"])
    described = {"outs": [{"md5": f"{data_hash}.dir", "hash": "md5", "path": "restored"}]}
    with tempfile.TemporaryDirectory(prefix=".turncue-", dir=target.parent) as scratch:
        (pointer := Path(scratch, "restored.dvc").absolute()).write_text(yaml.safe_dump(described))
        with _opened(pointer.parent, storage or tags["storage"], "restore the dataset from") as repo:
            repo.pull(str(pointer), remote=_REMOTE)
            # DVC trusts a file to hold what its name says, so a copy is hashed afresh.
            copy = shutil.copytree(pointer.with_suffix(""), pointer.with_name("copy"), copy_function=shutil.copyfile)
            if repo.add(str(copy), no_commit=True)[0].outs[0].hash_info.value != described["outs"][0]["md5"]:
                raise TurncueError(f"dataset {data_hash} is damaged in {storage or tags['storage']}")
        copy.replace(target)
    return data_hash


def _what_is_left_of(data_hash: str, storage: str) -> str:
    """Says so if `turncue forget` has changed it, which it does only in folders and in S3."""
    if "://" in storage and not s3.is_uri(storage):
        return data_hash
    if not (changes := list(history(data_hash, partial(change_of, Place.at(storage))))):
        return data_hash
    rows = sum((Counter(change.rows) for change in changes), Counter[str]())
    lost = ", ".join(f"{count} from {split}" for split, count in sorted(rows.items()))
    said = f"dataset {data_hash} has changed: turncue forget removed rows ({lost}), last on {changes[-1].date}"
    if not (left := changes[-1].successor):
        raise TurncueError(f"{said}, and none is left")
    console.say(f"{said}. What is left is dataset {left}")
    return left


def remote_of(repository: Path) -> str | None:
    """That of its last run."""
    from dvc.config import Config

    url = Config(str(repository / ".dvc"))["remote"].get(_REMOTE, {}).get("url")
    return url and str(url)


def _url(remote: str) -> str:
    return remote if "://" in remote else str(Path(remote).absolute())


@contextmanager
def _opened(repository: Path, remote: str | None, purpose: str) -> Iterator[Any]:
    from botocore.exceptions import BotoCoreError, ClientError
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    for name in ("dvc", "dvc_data", "dvc_objects"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    (repository / ".dvc").mkdir(exist_ok=True)
    stored: dict[str, dict[str, Any]] = {
        "core": {"no_scm": True, "analytics": False, "check_update": False},
        "remote": {_REMOTE: {"url": _url(remote)}} if remote else {},
    }
    settings = stored | {
        "core": stored["core"] | {"site_cache_dir": str(repository / ".dvc/tmp")},
        "cache": {"type": "reflink,hardlink,copy"},
    }
    try:
        with Repo(str(repository), config=settings) as repo:
            with repo.config.edit() as config:
                for section, values in stored.items():
                    config[section].update(values)
            yield repo
    except (DvcException, BotoCoreError, ClientError, OSError) as error:
        raise TurncueError(f"cannot {purpose} {remote or repository}: {' '.join(str(error).split())}") from None


def _name_by_hash(incoming: Path, data_hash: str) -> Path:
    """Every version keeps its own folder and pointer, so none is ever replaced."""
    named, described = incoming.with_name(data_hash), yaml.safe_load(incoming.with_suffix(".dvc").read_text())
    described["outs"][0]["path"] = data_hash
    named.with_suffix(".dvc").write_text(yaml.safe_dump(described))
    incoming.with_suffix(".dvc").unlink()
    if named.exists():
        shutil.rmtree(incoming)
    else:
        incoming.rename(named)
    return named.with_suffix(".dvc")
