"""Load-tests a server of our own, behind each ingress. Run as a module, it tests one and prints the results."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from turncue.audio.pcm import to_int16
from turncue.core.clock import Samples
from turncue.core.errors import TurncueError
from turncue.evaluation.speed import CALLERS_SHARE, call_like_audio
from turncue_flows.compute import cluster
from turncue_flows.serving.launch import Ingress, serving
from turncue_flows.serving.loadtest.traffic import most_streams
from turncue_flows.serving.settings import ServerSettings
from turncue_flows.storage.workdir import Workdir

_MESSAGES_S = (0.08, 0.02)


def calls_to_play(calls: Sequence[Samples] = ()) -> np.ndarray:
    """Whole calls end to end, as int16. By default, audio with as much speech as callers have."""
    return to_int16(np.concatenate(calls) if calls else call_like_audio(120, CALLERS_SHARE))


def load_test_url(url: str, audio: np.ndarray) -> list[dict[str, Any]]:
    return [{"server": url} | most_streams(url, audio, message_s) for message_s in _MESSAGES_S]


def load_test_own(model: str, audio: np.ndarray, workdir: Workdir) -> list[dict[str, Any]]:
    """Each server has a process of its own, because Ray reads its ingress settings when it is imported."""
    results = []
    for ingress in ("direct", "proxy", "haproxy"):
        command = [sys.executable, "-m", __name__, model, ingress, str(workdir.root)]
        done = subprocess.run(command, input=audio.tobytes(), stdout=subprocess.PIPE)
        if done.returncode:
            raise TurncueError(f"the load test behind {ingress} failed; see {workdir.log}")
        results += json.loads(done.stdout.splitlines()[-1])
    return results


def _main(model: str, ingress: str, workdir: str) -> None:
    audio, port = np.frombuffer(sys.stdin.buffer.read(), np.int16), cluster.free_port()
    refusing_none = ServerSettings(model=model, max_streams=10_000, max_lag_s=60, anonymous=True)
    with serving(refusing_none, "127.0.0.1", port, Workdir.choose(Path(workdir)), cast(Ingress, ingress)):
        results = load_test_url(f"ws://127.0.0.1:{port}/v1/stream", audio)
    print(json.dumps([result | {"server": ingress} for result in results]))


if __name__ == "__main__":
    _main(*sys.argv[1:])
