"""Puts a model behind Ray Serve, for as long as the caller wants it there."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

from turncue import Detector, TurncueError, bundle
from turncue_flows import cluster, registry
from turncue_flows.privacy import stop_usage_reports
from turncue_flows.serving.protocol import MAX_STREAMS
from turncue_flows.workdir import Workdir

_APPLICATION = "turncue"
# Short, since Ray adds the node's id and a socket's path may have 97 characters.
_HAPROXY_FILES = {"CONFIG_FILE_LOC": "c", "SOCKET_PATH": "a", "SERVER_STATE_FILE": "s", "EXPORTER_SOCKET_PATH": "e"}
_LONGEST_CALL_S = 12 * 3600

Ingress = Literal["proxy", "haproxy"]


def _keep_replica_port_on_loopback() -> None:
    """Once its app is built, a replica opens a gRPC port on every interface, and Ray has no setting for that."""
    from ray.serve._private import replica

    bind = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _address: bind(server, "127.0.0.1:0")


def application(ref: str, model: str) -> Any:
    """Inference runs in the replica that holds the socket: a call between replicas costs more than a step."""
    from ray import serve

    def in_the_replica() -> Any:
        stop_usage_reports()
        if cluster.is_embedded():
            _keep_replica_port_on_loopback()
        from turncue_flows.serving.app import build_app

        return build_app(Detector.load(ref), model)

    return serve.deployment(
        serve.ingress(in_the_replica)(),
        name="detector",
        # Each open socket counts as a request. The headroom lets the app itself say that it is full.
        max_ongoing_requests=2 * MAX_STREAMS,
        logging_config={"enable_access_log": False},
    ).bind()


def _check_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise TurncueError(f"cannot listen on {host}:{port}: {str(error.strerror).split(' (')[0].lower()}") from None


def _haproxy_settings(host: str, folder: str) -> dict[str, str]:
    """For the cluster that we start. Ray's defaults put an admin socket where every user can write to it."""
    if "RAY_ADDRESS" in os.environ:
        raise TurncueError("a cluster chooses its own ingress: start it with RAY_SERVE_ENABLE_HA_PROXY=1")
    if host != "0.0.0.0":
        raise TurncueError("Ray's HAProxy ingress listens on every interface, so it needs --host 0.0.0.0")
    own = {name: f"{folder}/{file}" for name, file in _HAPROXY_FILES.items()} | {"SERVER_STATE_BASE": folder}
    # A reload, which any change of replicas causes, would otherwise cut every call two minutes later.
    own |= {"HARD_STOP_AFTER_S": str(_LONGEST_CALL_S), "NBTHREAD": str(max(1, cluster.cores() // 4))}
    switches = {"RAY_SERVE_ENABLE_HA_PROXY": "1", "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1"}
    return switches | {f"RAY_SERVE_HAPROXY_{name}": value for name, value in own.items()}


@contextmanager
def serving(ref: str | None, host: str, port: int, workdir: Workdir, ingress: Ingress = "proxy") -> Iterator[str]:
    """Yields the model's name once it answers."""
    with ExitStack() as stack:
        if ingress == "haproxy":
            os.environ |= _haproxy_settings(host, stack.enter_context(tempfile.TemporaryDirectory(prefix="turncue-")))
        entry = None
        if ref and ref.startswith("models:"):
            # An alias may move. A replica that restarts must still load the version that we announced.
            entry = registry.find_version(client := registry.connect(workdir), ref)
            ref = f"models:/{entry.name}/{entry.version}"
        folder = bundle.resolve(ref)
        model = bundle.read_manifest(folder).name if entry is None else str(ref)
        _check_free(host, port)
        workdir.create()
        os.environ.setdefault("RAY_worker_niceness", "0")  # by default Ray's workers give way to any other process
        stack.enter_context(cluster.connected(workdir.log))
        from ray import serve

        cluster.send_logs_to(workdir.log)
        serve.start(http_options={"host": host, "port": port})
        serve.run(
            application(str(folder) if cluster.is_embedded() else ref or bundle.BUNDLED, model), name=_APPLICATION
        )
        if not cluster.is_embedded():
            stack.callback(serve.delete, _APPLICATION)
        if entry is not None:
            stack.enter_context(registry.announced_as_served(client, entry.name, str(entry.version)))
        yield model
