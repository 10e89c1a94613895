"""Checks what a run or a server will need, and changes nothing."""

import os
import shutil
import socket
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from turncue import Detector, TurncueError
from turncue.core.clock import SAMPLE_RATE
from turncue.core.errors import ModelFailure
from turncue.core.runtime import EXTRAS, has_extra
from turncue_flows import registry
from turncue_flows.compute import cluster
from turncue_flows.storage import s3
from turncue_flows.storage.workdir import Workdir

_ENOUGH_DISK_GB = 5


class Finding(NamedTuple):
    subject: str
    state: Literal["ok", "absent", "failed"]
    detail: str


def examine(model: str | None, storage: str | None, workdir: Workdir) -> Iterator[Finding]:
    """An extra that is absent is no fault."""
    for extra in EXTRAS:
        if has_extra(extra):
            yield Finding(extra, "ok", "installed")
        else:
            yield Finding(extra, "absent", f'pip install ".[{extra}]"')
    checks: dict[str, Callable[[], str]] = {"model": lambda: _model(model), "devices": _devices, "cluster": _cluster}
    checks |= {"workdir": lambda: _workdir(workdir), "storage": lambda: _storage(storage)}
    checks |= {"MLflow": lambda: _registry(workdir)}
    for subject, check in checks.items():
        try:
            yield Finding(subject, "ok", check())
        except (TurncueError, ModelFailure, OSError) as error:
            yield Finding(subject, "failed", str(error))


def _model(ref: str | None) -> str:
    detector = Detector.load(ref)
    detector.stream().push(np.zeros(SAMPLE_RATE, np.int16))
    return f"{detector.manifest.name} runs"


def _devices() -> str:
    if not find_spec("torch"):
        return f"{cluster.cores()} cores"
    from turncue.core.device import choose_here

    device = choose_here()
    opened, dtype = device.open(), str(device.dtype("auto")).removeprefix("torch.")
    return f"{cluster.cores()} cores; training here uses {opened} in {dtype}"


def _cluster() -> str:
    if not (address := os.environ.get("RAY_ADDRESS")):
        return "RAY_ADDRESS is not set, so each command starts its own Ray"
    if address != "auto":
        # Ray itself would keep trying for minutes.
        place = urlsplit(address if "://" in address else f"//{address}")
        try:
            socket.create_connection((place.hostname or "", place.port or 6379), 3).close()
        except (OSError, ValueError) as error:
            raise TurncueError(f"cannot reach Ray at {address}: {error}") from None
    if address.startswith("http") or not find_spec("ray"):
        return f"{address} answers"
    with cluster.connected(Workdir.choose().log):
        import ray

        offered = ray.cluster_resources()
        counts = (f"{offered[name]:g} {name}" for name in ("CPU", "GPU", "NPU") if name in offered)
        return f"{address} has {', '.join(counts)}"


def _workdir(workdir: Workdir) -> str:
    existing = next(folder for folder in (workdir.root, *workdir.root.parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise TurncueError(f"{existing} is not a folder that can be written to")
    free_gb = shutil.disk_usage(existing).free / 1e9
    # Only training needs the room, so a small disk is no fault.
    advice = f"; training wants {_ENOUGH_DISK_GB} GB" if free_gb < _ENOUGH_DISK_GB else ""
    return f"{workdir.root} has {free_gb:.1f} GB free{advice}"


def _storage(storage: str | None) -> str:
    if not storage:
        return "datasets stay in the workdir; check an S3 remote with --storage"
    if not s3.is_uri(storage) or not has_extra("registry"):
        raise TurncueError("--storage takes an s3:// URI, and needs the registry extra")
    os.environ.setdefault("AWS_MAX_ATTEMPTS", "1")
    s3.listing(s3.child(storage, "turncue-doctor"))
    return f"{storage} can be listed"


def _registry(workdir: Workdir) -> str:
    if "MLFLOW_TRACKING_URI" not in os.environ and not workdir.database.exists():
        return "the first run will make a registry in the workdir"
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with registry.errors_about("the registry"):
        champion = registry.aliases(registry.connect(workdir)).get(registry.CHAMPION)
    return f"version {champion} is champion" if champion else "it answers, and has no champion yet"
