"""Connects to Ray: the cluster in RAY_ADDRESS, or else an embedded one that stays on this machine."""

import io
import logging
import os
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

from turncue.core.errors import TurncueError
from turncue_flows.core.privacy import stop_usage_reports

_EMBEDDED = "TURNCUE_EMBEDDED_RAY"
_START_TIMEOUT_S = 120
# Ray Train beside Ray Data waits for ever on a smaller cluster.
_MIN_DECLARED_CPUS = 4
_OBJECT_STORE_BYTES = 200 * 2**20


def is_embedded() -> bool:
    return _EMBEDDED in os.environ


def is_one_machine() -> bool:
    """Whether all work is done where this process is. Only for a cluster in RAY_ADDRESS must it be connected."""
    if "RAY_ADDRESS" not in os.environ:
        return True
    import ray

    return [bool(node["Resources"].get("CPU")) for node in ray.nodes() if node["Alive"]] == [True]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_port() -> int:
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_candidate_ports()))):
            return port


@cache
def _candidate_ports() -> Iterator[int]:
    """Below those that the system hands out by itself, any of which may be taken before we bind it."""
    return cycle(secrets.SystemRandom().sample(range(20_000, 30_000), 10_000))


@contextmanager
def embedded_head(log: Path, dashboard_port: int | None = None, cpus: int = 0) -> Iterator[str]:
    """Starts a head, yields its address, and leaves nothing behind. Call it before Ray is imported."""
    stop_usage_reports()
    # The driver must agree with the head on these.
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", _EMBEDDED: "1"}
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    scratch, port = Path(tempfile.mkdtemp(prefix="turncue-")), free_port()
    # Without this file in its home, Ray's head asks cloud metadata addresses where it is, usage reports or not.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    # The workers still need what is in the user's own home.
    (scratch / ".aws").symlink_to(Path.home() / ".aws")
    caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    environment = {"XDG_CACHE_HOME": str(caches), "HF_HOME": str(caches / "huggingface"), **os.environ} | {
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
        "TMPDIR": str(scratch),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "AWS_EC2_METADATA_DISABLED": "true",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        "OMP_WAIT_POLICY": "PASSIVE",  # spinning threads crawl when anything else wants a core
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # training waits this long at each checkpoint
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", "--disable-usage-stats"]
    start += [f"--port={port}", "--node-ip-address=127.0.0.1", f"--temp-dir={scratch}"]
    start += [f"--num-cpus={max(_MIN_DECLARED_CPUS, cores(), cpus)}", f"--object-store-memory={_OBJECT_STORE_BYTES}"]
    # Ports of the system's choosing let several embedded clusters share a machine.
    start += ["--min-worker-port=0", "--max-worker-port=0", f"--dashboard-agent-listen-port={free_port()}"]
    start += [f"--ray-client-server-port={free_port()}"]
    start += [f"--dashboard-port={dashboard_port}"] if dashboard_port else ["--include-dashboard=false"]
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as output:
        supervisor = subprocess.Popen(
            [sys.executable, "-m", "turncue_flows.compute.head", str(scratch), *start],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,  # Ctrl-C reaches us, and we stop Ray in order
        )
    try:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not (scratch / "ray_current_cluster").exists():
            if supervisor.poll() is not None or time.monotonic() > deadline:
                raise TurncueError(f"Ray did not start; see {log}")
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"
    finally:
        supervisor.communicate()


@contextmanager
def connected(log: Path, cpus: int = 0) -> Iterator[None]:
    """Does nothing if this process is connected already. Ray's own messages go to `log`.

    An embedded cluster offers at least `cpus`.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    with ExitStack() as stack:
        address = os.environ.get("RAY_ADDRESS") or stack.enter_context(embedded_head(log, cpus=cpus))
        import ray

        on_terminate = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise TurncueError(f"cannot reach Ray at {address}: {str(error).splitlines()[0]}") from None
        stack.callback(notices_logged()(ray.shutdown))  # which prints those that it had held back
        signal.signal(signal.SIGTERM, on_terminate)  # Ray's own handler prints a crash dump
        yield


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk this would print a traceback for each message. The run's own error names the cause."""


def send_logs_to(log: Path) -> None:
    """Ray's libraries each set up printing when imported, so call this after importing one."""
    log.parent.mkdir(parents=True, exist_ok=True)
    for name in ("ray", "ray.data", "ray.train", "ray.serve"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_LogFile(log, delay=True)], False


@contextmanager
def notices_logged() -> Iterator[None]:
    """Ray prints a page on standard output for each worker that dies, whatever its logging settings."""
    try:
        with redirect_stdout(notices := io.StringIO()):
            yield
    finally:
        if notices.getvalue():
            logging.getLogger("ray").error(notices.getvalue())


def unexpected(summary: str, details: str, log: Path) -> TurncueError:
    """A worker's failure as one line. The rest goes to `log`."""
    with log.open("a") as file:
        print(details, file=file)
    return TurncueError(f"{' '.join(summary.split())} (see {log})")


def accelerator_options(resource: str | None) -> dict[str, Any]:
    """What a task or an actor passes to Ray to hold one accelerator of that kind."""
    if resource == "GPU":
        return {"num_gpus": 1}
    return {"resources": {resource: 1}} if resource else {}
