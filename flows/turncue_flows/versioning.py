"""Datasets in DVC, in a repository of their own that needs no git."""

import logging
import shutil
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from turncue.errors import TurncueError


def add(dataset: Path, repository: Path, remote: str | None) -> tuple[Path, str]:
    """Moves `dataset` into DVC's care. Returns its `.dvc` pointer, which sits beside it, and its hash."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.ERROR)
    repository.mkdir(parents=True, exist_ok=True)
    with FileLock(repository / "turncue.lock"):
        if not (repository / ".dvc").exists():
            (repository / ".dvc").mkdir()
        settings: dict[str, dict[str, Any]] = {
            "core": {
                "no_scm": True,
                "analytics": False,
                "check_update": False,
                "site_cache_dir": str(repository / ".dvc/tmp"),
            },
            "cache": {"type": "reflink,hardlink,copy"},
            "remote": {"storage": {"url": remote if "://" in remote else str(Path(remote).absolute())}}
            if remote
            else {},
        }
        with Repo(str(repository), config=settings) as repo:
            with repo.config.edit() as stored:
                stored["core"].update(
                    {name: settings["core"][name] for name in ("no_scm", "analytics", "check_update")}
                )
                stored["remote"].update(settings["remote"])
            incoming = repository / "incoming"
            shutil.rmtree(incoming, ignore_errors=True)
            dataset.rename(incoming)
            data_hash = repo.add(str(incoming))[0].outs[0].hash_info.value.removesuffix(".dir")
            pointer = _name_by_hash(incoming, data_hash)
            try:
                if remote:
                    repo.push(str(pointer), remote="storage")
            except DvcException as error:
                raise TurncueError(f"cannot push the dataset to {remote}: {error}") from None
    return pointer, data_hash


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
