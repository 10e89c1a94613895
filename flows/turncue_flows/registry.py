"""Model versions and their aliases in MLflow, and fetching a bundle by URI."""

import atexit
import logging
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

from turncue.errors import TurncueError
from turncue.runtime import require_extra
from turncue_flows.privacy import stop_usage_reports
from turncue_flows.workdir import Workdir

MODEL_NAME = "turncue"
ENTRY_FORMAT_VERSION = 1
_SERVING_TAG = "serving."
_HEARTBEAT_S = 20


def _import_mlflow() -> Any:
    require_extra("registry", "a model URI")
    stop_usage_reports()
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    import mlflow

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return mlflow


def connect(workdir: Workdir, create: bool = False) -> Any:
    """A client of the server in MLFLOW_TRACKING_URI, or else of the workdir's own database."""
    mlflow, uri = _import_mlflow(), os.environ.get("MLFLOW_TRACKING_URI")
    if not uri and not create and not workdir.database.exists():
        raise TurncueError(f"{workdir.root} holds no registry; pass --workdir, or set MLFLOW_TRACKING_URI")
    uri = uri or f"sqlite:///{workdir.database}"
    return mlflow.MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI", uri))


@contextmanager
def _errors_about(ref: str) -> Iterator[None]:
    mlflow = _import_mlflow()
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (mlflow.MlflowException, BotoCoreError, ClientError, OSError) as error:
        raise TurncueError(f"{ref}: {str(error).splitlines()[0]}") from None


def find_version(client: Any, ref: str) -> Any:
    match = re.fullmatch(r"models:/([^/@]+)(?:@([\w-]+)|/(\d+))/?", ref)
    if not match:
        raise TurncueError(f"{ref}: write models:/NAME@ALIAS or models:/NAME/VERSION")
    with _errors_about(ref):
        name, alias, number = match.groups()
        return client.get_model_version_by_alias(name, alias) if alias else client.get_model_version(name, number)


def fetch_model(ref: str) -> Path:
    """The `turncue.resolvers` entry point: a copy that lasts as long as this process."""
    folder = tempfile.mkdtemp(prefix="turncue-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source, tracking_uri = ref, None
    if not ref.startswith("s3:"):
        client = connect(Workdir.choose())
        source, tracking_uri = (
            find_version(client, ref).source if ref.startswith("models:") else ref,
            client.tracking_uri,
        )
    with _errors_about(ref):
        return Path(_import_mlflow().artifacts.download_artifacts(source, dst_path=folder, tracking_uri=tracking_uri))


@contextmanager
def announced_as_served(client: Any, name: str, version: str) -> Iterator[None]:
    """Keeps a fresh tag on the registered model, which is how a run on any machine knows that it is live."""
    tag, stopped = f"{_SERVING_TAG}{uuid.uuid4().hex[:8]}", Event()

    def beat() -> None:
        # Serving goes on when the registry is down.
        with suppress(Exception):
            client.set_registered_model_tag(name, tag, f"{version} {time.time():.0f}")

    def keep_beating() -> None:
        while not stopped.wait(_HEARTBEAT_S):
            beat()

    beat()
    Thread(target=keep_beating, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
        with suppress(Exception):
            client.delete_registered_model_tag(name, tag)


def served_versions(client: Any) -> set[str]:
    beats = [
        value.split()
        for tag, value in client.get_registered_model(MODEL_NAME).tags.items()
        if tag.startswith(_SERVING_TAG)
    ]
    return {version for version, seen in beats if time.time() - float(seen) < 5 * _HEARTBEAT_S}
