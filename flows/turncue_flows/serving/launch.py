"""Runs a server, for as long as the caller wants it there."""

import ipaddress
import os
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from turncue import TurncueError, bundle
from turncue.core.runtime import require_extra
from turncue.hithink.manifest import HiThinkManifest
from turncue.tape.manifest import TapeManifest
from turncue_flows import registry
from turncue_flows.compute import cluster
from turncue_flows.rollout.store import Store
from turncue_flows.serving import application, ray_patches
from turncue_flows.serving.capture import delete_expired
from turncue_flows.serving.control import follower
from turncue_flows.serving.settings import ServerSettings
from turncue_flows.storage import s3
from turncue_flows.storage.workdir import Workdir

# Short, since Ray adds the node's id and a socket's path may have 97 characters.
_HAPROXY_FILES = {
    "CONFIG_FILE_LOC": "c",
    "SOCKET_PATH": "a",
    "SERVER_STATE_FILE": "s",
    "EXPORTER_SOCKET_PATH": "e",
    "METRICS_SOCKET_PATH": "m",
}
_PROXY_STREAMS = 80  # Ray's proxy is full long before a replica is
_HITHINK_STREAMS = 4

Ingress = Literal["auto", "direct", "proxy", "haproxy"]


@contextmanager
def serving(
    settings: ServerSettings, host: str, port: int, workdir: Workdir, ingress: Ingress = "auto"
) -> Iterator[str]:
    """Yields the model's name once it answers."""
    is_own = "RAY_ADDRESS" not in os.environ and not cluster.is_embedded()
    if ingress == "auto":
        ingress = "direct" if is_own and settings.max_replicas == 1 else "proxy"
    _check_ingress(ingress, is_own, settings)
    model, manifest = _inspect_model(settings.model, workdir)
    if isinstance(manifest, TapeManifest) and not settings.tape:
        settings = settings.model_copy(update={"model": bundle.BUNDLED, "tape": settings.model})
    elif not isinstance(manifest, bundle.DetectorManifest):
        raise TurncueError(f"{model}: is a tape model, and so is --tape")
    elif settings.tape and not isinstance(_inspect_model(settings.tape, workdir)[1], TapeManifest):
        raise TurncueError(f"{settings.tape}: is not a tape model")
    if settings.tape:
        require_extra("synth", "/v1/converse")
    if isinstance(manifest, HiThinkManifest) and "max_streams" not in settings.model_fields_set:
        settings = settings.model_copy(update={"max_streams": _HITHINK_STREAMS})
    settings = _resolve_settings(settings, host, ingress)
    _check_free(host, port)
    workdir.create()
    if settings.capture:
        workdir.note_capture_place(settings.capture.to)
    with ExitStack() as stack:
        if settings.model.startswith("models:"):
            os.environ[follower.NAME_VARIABLE] = server = uuid.uuid4().hex[:8]
            stack.callback(_remove_server, workdir, server)
        if ingress == "direct":
            os.environ |= _direct_environment(port) | {ray_patches.HOST_VARIABLE: host}
        elif ingress == "haproxy":
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="turncue-"))
            os.environ |= _haproxy_environment(folder, settings.drain_s) | {ray_patches.HOST_VARIABLE: host}
            os.environ.pop("RAY_AUTH_SKIP_METRICS", None)  # with it, HAProxy shows its statistics to anyone
        os.environ.setdefault("RAY_worker_niceness", "0")  # by default Ray's workers give way to any other process
        stack.enter_context(cluster.connected(workdir.log, cpus=settings.max_replicas + 1))
        from ray import serve

        cluster.send_logs_to(workdir.log)
        ray_patches.never_start_ray_unasked()
        if "RAY_ADDRESS" in os.environ:
            # Its address would not be ours to choose, and what it runs is not ours to replace.
            if serve.status().proxies:
                raise TurncueError("this cluster runs Ray Serve already; add turncue to its config, or shut that down")
            stack.callback(serve.shutdown)
        rays_host = host if ingress == "proxy" else "127.0.0.1"
        serve.start(http_options={"host": rays_host, "port": cluster.free_port() if ingress == "direct" else port})
        try:
            serve.run(application.build(settings.model_dump()), name=application.NAME)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise TurncueError(f"{model} did not start: {cause} (see {workdir.log})") from None
        stack.callback(application.end_calls)
        yield model


def _remove_server(workdir: Workdir, server: str) -> None:
    """Stopping Ray gives the coordinator no time to take the server's name out of the registry."""
    with suppress(TurncueError), registry.errors_about("MLflow"):
        Store(registry.connect(workdir)).remove_server(server)


def _check_ingress(ingress: Ingress, is_own: bool, settings: ServerSettings) -> None:
    if ingress != "proxy" and not is_own:
        raise TurncueError("a cluster chooses its own ingress: start it with RAY_SERVE_ENABLE_HA_PROXY=1")
    if ingress == "direct" and settings.max_replicas > 1:
        raise TurncueError("with the direct ingress one replica holds the port; for more, use --ingress haproxy")


def _resolve_settings(settings: ServerSettings, host: str, ingress: Ingress) -> ServerSettings:
    """With what follows from where it runs, and with paths that mean the same in Ray's processes."""
    changes: dict[str, object] = {"anonymous": settings.anonymous or _is_loopback(host)}
    if ingress == "proxy" and "RAY_ADDRESS" not in os.environ and "max_streams" not in settings.model_fields_set:
        changes["max_streams"] = max(1, _PROXY_STREAMS // settings.max_replicas)
    for name, ref in (("model", settings.model), ("tape", settings.tape)):
        if ref and Path(ref).expanduser().exists():
            changes[name] = str(bundle.resolve(ref))
    if capture := settings.capture:
        to = capture.to if s3.is_uri(capture.to) else str(Path(capture.to).expanduser().absolute())
        changes["capture"] = capture = capture.model_copy(update={"to": to})
        if not s3.is_uri(to):
            Path(to).mkdir(0o700, parents=True, exist_ok=True)
        delete_expired(capture)  # shows at once whether the place can be reached
    return settings.model_copy(update=changes).with_tokens()


def _is_loopback(host: str) -> bool:
    try:
        return all(ipaddress.ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(host, None))
    except OSError:
        raise TurncueError(f"cannot listen on {host!r}: no such host") from None


def _inspect_model(ref: str, workdir: Workdir) -> tuple[str, bundle.Manifest]:
    """Its name and its manifest. Refuses a model that is missing or damaged before Ray starts."""
    if ref.startswith("models:"):
        ref = registry.find_version(registry.connect(workdir), ref).uri
    manifest = bundle.read_manifest(bundle.resolve(ref))
    return ref if ref.startswith("models:") else manifest.name, manifest


def _check_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise TurncueError(f"cannot listen on {host}:{port}: {str(error.strerror).split(' (')[0].lower()}") from None


def _direct_environment(port: int) -> dict[str, str]:
    """The replica listens itself, on a range of one port, which its successor may take at once."""
    return {
        "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
        "RAY_SERVE_USE_GRPC_BY_DEFAULT": "0",
        "RAY_SERVE_DIRECT_INGRESS_MIN_HTTP_PORT": str(port),
        "RAY_SERVE_DIRECT_INGRESS_MAX_HTTP_PORT": str(port + 1),
        "RAY_SERVE_PORT_QUARANTINE_S": "0",
    }


def _haproxy_environment(folder: str, drain_s: int) -> dict[str, str]:
    """Ray's defaults put an admin socket where every user can write to it."""
    own = {name: f"{folder}/{file}" for name, file in _HAPROXY_FILES.items()} | {"SERVER_STATE_BASE": folder}
    # A reload, which any change of replicas causes, would otherwise cut every call two minutes later.
    own |= {"HARD_STOP_AFTER_S": str(drain_s), "NBTHREAD": str(max(1, cluster.cores() // 4))}
    # A new HAProxy cannot count the old one's calls, so it takes turns among replicas and moves on from a full one.
    own |= {"BALANCE_ALGORITHM": "roundrobin", "RETRY_ON": "conn-failure 503", "RETRIES": "8"}
    own |= {"METRICS_PORT": str(cluster.free_port())}
    switches = {"RAY_SERVE_ENABLE_HA_PROXY": "1", "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1"}
    # Ray's gRPC between deployments names a replica's address, which here is on loopback.
    switches |= {"RAY_SERVE_USE_GRPC_BY_DEFAULT": "0"}
    switches |= {"RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": str(cluster.free_port())}
    hook = f"{ray_patches.__name__}.{ray_patches.open_only_haproxys_frontend.__name__}"
    switches |= {"__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": hook}
    return switches | {f"RAY_SERVE_HAPROXY_{name}": value for name, value in own.items()}
