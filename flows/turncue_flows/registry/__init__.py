"""Model versions and their aliases in MLflow, and fetching a bundle by URI."""

import atexit
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from turncue.core.errors import TurncueError
from turncue.core.runtime import require_extra
from turncue_flows.core.privacy import stop_usage_reports
from turncue_flows.storage import s3
from turncue_flows.storage.workdir import Workdir

if TYPE_CHECKING:
    from mlflow import MlflowClient

MODEL_NAME = "turncue"
NAMES = {"turnfsm": MODEL_NAME, "hithink": "turncue-hithink", "tape": "turncue-tape"}  # by the kind of model
CHAMPION, CHALLENGER = "champion", "challenger"
ENTRY_FORMAT_VERSION = 2  # its files are an MLflow model, and no longer only a bundle
_CLIENT_DEFAULTS = {
    "MLFLOW_UV_AUTO_DETECT": "false",  # or a model would get the lock file of whatever project it was trained in
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default MLflow spends four minutes on a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


class Version(NamedTuple):
    name: str
    version: str
    run_id: str
    source: str
    tags: dict[str, str]

    @classmethod
    def of(cls, entry: Any) -> "Version":
        """MLflow's number is an int in some replies, and a string in others."""
        return cls(entry.name, str(entry.version), entry.run_id, entry.source, entry.tags)

    @property
    def uri(self) -> str:
        return uri_of(self.version, self.name)

    @property
    def is_withdrawn(self) -> bool:
        """Until it is champion again. Versions from before the tag have only their outcome."""
        return self.tags.get("withdrawn") == "true" or self.tags.get("outcome", "").startswith("rolled back")


def _import_mlflow() -> Any:
    require_extra("registry", "a model URI")
    stop_usage_reports()
    for name, value in _CLIENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return mlflow


def connect(workdir: Workdir, create: bool = False) -> "MlflowClient":
    """A client of the server in MLFLOW_TRACKING_URI, or else of the workdir's own database."""
    mlflow, uri = _import_mlflow(), os.environ.get("MLFLOW_TRACKING_URI")
    if not uri and not create and not workdir.database.exists():
        raise TurncueError(f"{workdir.root} holds no registry; pass --workdir, or set MLFLOW_TRACKING_URI")
    if not uri and not workdir.database.exists():
        _create_database(mlflow, workdir.database)
    uri = uri or f"sqlite:///{workdir.database}"
    return mlflow.MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI", uri))


def _create_database(mlflow: Any, file: Path) -> None:
    """Whole or not at all. MLflow can never finish one that a full disk or Ctrl-C left half made."""
    from filelock import FileLock

    with FileLock(file.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        if not file.exists():
            uri = f"sqlite:///{scratch}/{file.name}"
            mlflow.MlflowClient(uri, uri).search_registered_models()
            Path(scratch, file.name).rename(file)


@contextmanager
def errors_about(subject: str) -> Iterator[None]:
    mlflow = _import_mlflow()
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (mlflow.MlflowException, Boto3Error, BotoCoreError, ClientError, OSError) as error:
        cause = str(error)
        if request := re.match(r"API request to \w+://(?:[^/@]*@)?([^/]+)\S* failed with .*exception", cause):
            host = request[1]
            cause = f"{host} answers with an error" if "error responses" in cause else f"cannot reach {host}"
        raise TurncueError(f"{subject}: {cause.splitlines()[0]}") from None


def ignoring(code: str, request: Callable[[], Any]) -> Any:
    """The answer, or None if MLflow refuses with this error code."""
    try:
        return request()
    except _import_mlflow().MlflowException as error:
        if error.error_code != code:
            raise
        return None


def registered_model(client: "MlflowClient", name: str = MODEL_NAME) -> Any:
    return ignoring("RESOURCE_DOES_NOT_EXIST", lambda: client.get_registered_model(name))


def aliases(client: "MlflowClient", name: str = MODEL_NAME) -> dict[str, str]:
    model = registered_model(client, name)
    return {alias: str(number) for alias, number in model.aliases.items()} if model else {}


def uri_of(number: str, name: str = MODEL_NAME) -> str:
    return f"models:/{name}/{number}"


def find_version(client: "MlflowClient", ref: str, name: str = MODEL_NAME) -> Version:
    """`ref` is a URI, or a version or alias of the model `name`."""
    uri = ref if ":" in ref else uri_of(ref, name) if ref.isdigit() else f"models:/{name}@{ref}"
    match = re.fullmatch(r"models:/([^/@]+)(?:@([\w-]+)|/(\d+))/?", uri)
    if not match:
        raise TurncueError(f"{ref}: write models:/NAME@ALIAS or models:/NAME/VERSION")
    with errors_about(uri):
        name, alias, number = match.groups()
        entry = client.get_model_version_by_alias(name, alias) if alias else client.get_model_version(name, number)
    return Version.of(entry)


def search_versions(client: "MlflowClient", name: str, most: int, **tags: str) -> list[Version]:
    """The newest first."""
    query = " and ".join([f"name = '{name}'", *(f"tags.{key} = '{value}'" for key, value in tags.items())])
    return list(map(Version.of, client.search_model_versions(query, most, ["version_number DESC"])))


def download(ref: str, folder: Path) -> Path:
    """Fetches the files at a URI. The folder is named after it, so that a damaged bundle is refused by that name."""
    target = folder / re.sub(r"[^\w.@]+", "-", ref).strip("-")[-100:]
    if s3.is_uri(ref):
        require_extra("registry", "a model URI")
        if not s3.download(ref, target):
            raise TurncueError(f"{ref}: no such model")
        return target
    client = connect(Workdir.choose())
    source = find_version(client, ref).source if ref.startswith("models:") else ref
    with errors_about(ref):
        fetched = _import_mlflow().artifacts.download_artifacts(
            source, dst_path=str(folder / "incoming"), tracking_uri=client.tracking_uri
        )
    return Path(fetched).rename(target)


def fetch_model(ref: str) -> Path:
    """The `turncue.resolvers` entry point: a copy that lasts as long as this process."""
    folder = tempfile.mkdtemp(prefix="turncue-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return download(ref, Path(folder))
