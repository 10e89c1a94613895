"""The one process of a server that talks to the registry. Replicas get their models from it, so they need no store."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from prometheus_client import Metric

from turncue import TurncueError, bundle
from turncue_flows.serving.capture import delete_expired
from turncue_flows.serving.control.follower import Follower
from turncue_flows.serving.control.plan import CallReport, Plan, ReplicaStatus
from turncue_flows.serving.settings import ServerSettings

_POLL_S, _RETENTION_EVERY_S = 2, 3600
_REPLICA_GONE_S = 10
_PIECE_BYTES = 3 * 2**20  # on a cluster, deployments may talk over gRPC, whose limit is 4 MB


def _wait_for_follower(ref: str) -> Follower:
    """A registry on another machine may be down, or not have its first model yet. Ray would soon give up for good."""
    while True:
        try:
            return Follower(ref)
        except TurncueError as error:
            if not (ref.startswith("models:") and os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http")):
                raise
            logging.getLogger("ray.serve").warning("waiting for the model: %s", error)
        time.sleep(_POLL_S)


class Coordinator:
    def __init__(self, settings: ServerSettings, environment: dict[str, str]) -> None:
        for name, value in environment.items():
            os.environ.setdefault(name, value)
        self._follower = _wait_for_follower(settings.model)
        self._heard: dict[str, tuple[float, ReplicaStatus]] = {}  # each replica's last status, and when it came
        self._stopped, self._is_ending_calls = threading.Event(), False
        self._polling = self._every(_POLL_S, self._follower.poll)
        self._tape = _wait_for_follower(settings.tape) if settings.tape else None
        if self._tape:
            self._every(_POLL_S, self._tape.poll)
        if capture := settings.capture:
            self._every(_RETENTION_EVERY_S, lambda: delete_expired(capture))

    async def exchange(self, replica: str, reports: list[CallReport], status: ReplicaStatus) -> Plan:
        self._follower.add(reports)
        self._forget_silent_replicas()
        self._heard[replica] = (time.monotonic(), status)
        return self._follower.plan._replace(stop=self._is_ending_calls)

    async def end_calls(self) -> bool:
        """Whether every replica has closed and stored its calls yet."""
        self._is_ending_calls = True
        return all(status.has_stopped for status in self._replicas().values())

    async def metrics(self) -> dict[str, list[Metric]]:
        replicas = self._replicas()
        own = self._follower.metrics(replicas_in_sync=all(status.in_sync for status in replicas.values()))
        return {name: status.metrics for name, status in replicas.items()} | {"": own}

    async def changes(self) -> list[str]:
        return [*self._follower.changes, *(self._tape.changes if self._tape else ())]

    async def files(self, model: str) -> list[str]:
        return [bundle.MANIFEST, *json.loads((self._folder(model) / bundle.MANIFEST).read_bytes())["files"]]

    async def tape_model(self) -> str:
        assert self._tape
        return self._tape.plan.champion

    async def piece(self, model: str, name: str, offset: int) -> bytes:
        with (self._folder(model) / name).open("rb") as file:
            file.seek(offset)
            return file.read(_PIECE_BYTES)

    def __del__(self) -> None:
        """Ray Serve calls this when it retires the process."""
        if hasattr(self, "_polling"):
            self._stopped.set()
            self._polling.join(_POLL_S)
            self._follower.stop()

    def _forget_silent_replicas(self) -> None:
        now = time.monotonic()
        self._heard = {name: heard for name, heard in self._heard.items() if now - heard[0] < _REPLICA_GONE_S}

    def _replicas(self) -> dict[str, ReplicaStatus]:
        self._forget_silent_replicas()
        return {name: status for name, (_, status) in self._heard.items()}

    def _folder(self, model: str) -> Path:
        return (self._follower.folders | (self._tape.folders if self._tape else {}))[model]

    def _every(self, seconds: float, work: Callable[[], None]) -> threading.Thread:
        stopped = self._stopped

        def repeat() -> None:
            while not stopped.is_set():
                try:
                    work()
                except Exception:
                    logging.getLogger("ray.serve").exception("will try again")
                stopped.wait(seconds)

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        return thread
