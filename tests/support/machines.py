"""Machines on this one: each has a network, a disk and processes of its own. They need `make drills`' namespace."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from support.backends import listens
from support.commands import BIN, environment, wait_for

HERE = "10.77.0.1"


def require_own_network():
    if any(state.isup and not name.startswith(("lo", "switch", "to")) for name, state in psutil.net_if_stats().items()):
        pytest.skip("this opens ports on every interface, so `make` runs it in a network namespace")
    if "switch" not in psutil.net_if_stats():
        _shell(f"ip link add switch type bridge && ip address add {HERE}/24 dev switch && ip link set switch up")


def _shell(script, prefix=()):
    subprocess.run([*prefix, "sh", "-c", script], check=True)


def ray_environment(**more):
    return environment(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(16), GLOO_SOCKET_IFNAME="eth0") | more


class Machine:
    def __init__(self, number, disk, log, in_memory):
        self.address, self.disk, self.log = f"10.77.0.{number}", disk, log
        (backing := log.with_suffix(".disk")).mkdir()
        source = "-t tmpfs disk" if in_memory else f"--bind {backing}"
        # torch asks for each peer's name, and would wait minutes for a name server that is out of reach.
        peers = "".join(f"{kind}10.77.0.{peer} machine-{peer}\n" for peer in range(1, 9) for kind in ("", "::ffff:"))
        (hosts := log.with_suffix(".hosts")).write_text(f"{Path('/etc/hosts').read_text()}\n{peers}")
        start = f"mount --bind {hosts} /etc/hosts && mount {source} {disk} && "
        start += f"echo {{}} > {disk}/ray_bootstrap_config.yaml && echo up && sleep infinity"
        # That file keeps Ray's head from asking cloud metadata addresses where it is.
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", start],
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        self._init = psutil.Process(self._holder.pid).children()[0]
        self.proc = Path(f"/proc/{self._init.pid}/root/proc")  # which lists only its own processes
        self.prefix = ["nsenter", f"--target={self._init.pid}", "--net", "--mount", "--pid", f"--wdns={disk}"]
        link = f"to{self._init.pid}"
        _shell(f"ip link add name {link} type veth peer name eth0 netns {self._init.pid}")
        _shell(f"ip link set {link} master switch up")
        up = f"ip link set lo up; ip address add {self.address}/24 dev eth0; ip link set eth0 up"
        _shell(f"{up}; ip route add default via {HERE}", self.prefix)
        self._started = []

    def own(self, path):
        """A path on its disk, as seen from here."""
        return Path(f"/proc/{self._init.pid}/root{self.disk}", path)

    def start_ray(self, *options, env, head=None):
        where = [f"--address={head.address}:6379"] if head else ["--head", "--dashboard-host=0.0.0.0"]
        command = [BIN / "ray", "start", "--block", *where, f"--node-ip-address={self.address}", *options]
        command += ["--disable-usage-stats", f"--object-store-memory={200 * 2**20}"]
        own = {"HOME": str(self.disk), "TMPDIR": str(self.disk), "RAY_enable_worker_prestart": "0"}
        with self.log.open("a") as log:
            self._started.append(subprocess.Popen([*self.prefix, *command], env=env | own, stdout=log, stderr=log))
        wait_for(lambda: "Ray runtime started" in self.log.read_text() or listens(self.address, 52365), 180)

    def processes(self, name=""):
        inside = os.readlink(f"/proc/{self._init.pid}/ns/pid")  # noqa: PTH115
        found = []
        for process in psutil.Process().children(recursive=True):
            try:
                if os.readlink(f"/proc/{process.pid}/ns/pid") == inside and name in " ".join(process.cmdline()):  # noqa: PTH115
                    found.append(process)
            except (OSError, psutil.Error):
                continue
        return found

    def pull_the_plug(self):
        if self._holder.poll() is None:
            for session in self.own("ray").glob("session_2*/logs/serve"):
                shutil.copytree(session, self.log.with_suffix(""))
        self._holder.kill()
        for process in (self._holder, *self._started):
            process.wait()


@contextmanager
def machines(count, logs, in_memory=True):
    """Their disks are at the same path, and none sees another's."""
    require_own_network()
    with tempfile.TemporaryDirectory(prefix="m") as disk:
        made = [Machine(2 + number, Path(disk), logs / f"machine-{number}.log", in_memory) for number in range(count)]
        try:
            yield made
        finally:
            for machine in made:
                machine.pull_the_plug()
