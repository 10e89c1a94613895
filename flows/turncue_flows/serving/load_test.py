"""Load-tests a server of our own, behind each ingress. Run as a module, it tests one and prints the results."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, cast

from turncue.audio.pcm import to_int16
from turncue.errors import TurncueError
from turncue.evaluation.speed import call_like_audio
from turncue_flows import cluster, console
from turncue_flows.serving.launch import Ingress, serving
from turncue_flows.serving.load import most_streams
from turncue_flows.serving.settings import ServerSettings
from turncue_flows.workdir import Workdir

_MESSAGES_S = (0.08, 0.02)
# HAProxy listens on every interface, so it gets a network of its own with nothing but loopback in it.
IN_OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def load_test_url(url: str) -> list[dict[str, Any]]:
    audio = to_int16(call_like_audio(120))

    def report(streams: int, p99_s: float) -> None:
        console.say(f"{streams} streams: p99 {1000 * p99_s:.0f} ms")

    return [{"server": url} | most_streams(url, audio, message_s, report) for message_s in _MESSAGES_S]


def load_test_own(model: str, workdir: Workdir) -> list[dict[str, Any]]:
    """Each server has a process of its own, because Ray reads its ingress settings when it is imported."""
    launchers: dict[Ingress, list[str]] = {"direct": [], "proxy": [], "haproxy": IN_OWN_NETWORK}
    if not shutil.which("unshare") or subprocess.run([*IN_OWN_NETWORK, "true"], capture_output=True).returncode:
        console.say("haproxy is left out: this machine does not allow a private network namespace")
        del launchers["haproxy"]
    results = []
    for ingress, launcher in launchers.items():
        command = [*launcher, sys.executable, "-m", __name__, model, ingress, str(workdir.root)]
        done = subprocess.run(command, stdout=subprocess.PIPE)
        if done.returncode:
            raise TurncueError(f"the load test behind {ingress} failed; see {workdir.log}")
        results += json.loads(done.stdout.splitlines()[-1])
    return results


def _main(model: str, ingress: str, workdir: str) -> None:
    host, port = "0.0.0.0" if ingress == "haproxy" else "127.0.0.1", cluster.free_port()
    settings = ServerSettings(model=model, max_streams=10_000, anonymous=True)
    with serving(settings, host, port, Workdir.choose(Path(workdir)), cast(Ingress, ingress)):
        results = load_test_url(f"ws://127.0.0.1:{port}/v1/stream")
    print(json.dumps([result | {"server": ingress} for result in results]))


if __name__ == "__main__":
    _main(*sys.argv[1:])
