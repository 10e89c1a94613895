import json
import subprocess
from contextlib import contextmanager, suppress

import httpx
import soundfile
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from support.commands import BIN
from turncue_flows.compute.cluster import free_port


@contextmanager
def served(*arguments, env=None):
    """`turncue serve`, as a process and its address."""
    port = free_port()
    command = [BIN / "turncue", "serve", "--port", str(port), *map(str, arguments)]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("Serving ")
            yield process, f"127.0.0.1:{port}"
        finally:
            process.terminate()


def last_words(socket):
    """The last message's text, and the close code."""
    said = [{}]
    with suppress(ConnectionClosed):
        said += (json.loads(message) for message in iter(socket.recv, None) if isinstance(message, str))
    return said[-1].get("message"), socket.close_code


def samples(address, name, headers=None):
    text = httpx.get(f"http://{address}/metrics", headers=headers, trust_env=False, timeout=30).raise_for_status().text
    return [s for family in text_string_to_metric_families(text) for s in family.samples if s.name == f"turncue_{name}"]


def metric(address, name, headers=None, **labels):
    return sum(one.value for one in samples(address, name, headers) if labels.items() <= one.labels.items())


def converse(address, messages, query="", **options):
    """Everything that the server says, given these messages and then `close`."""
    with connect(f"ws://{address}/v1/stream?{query}", proxy=None, max_queue=None, **options) as socket:
        said = [json.loads(socket.recv())]
        if said[0]["type"] != "ready":
            return said
        for message in [*messages, {"type": "close"}]:
            socket.send(json.dumps(message) if isinstance(message, dict) else message)
        return said + [json.loads(message) for message in socket]


def assert_stops_cleanly(process, address, calls, audio, **options):
    before = set(calls.iterdir())
    with connect(f"ws://{address}/v1/stream", proxy=None, max_queue=None, **options) as socket:
        for message in ('{"type": "playback", "active": true}', audio.tobytes(), '{"type": "mark", "id": 1}'):
            socket.send(message)
        while json.loads(socket.recv())["type"] != "mark":
            pass
        process.terminate()
        assert last_words(socket) == ("the server is stopping; connect again", 1012)
    process.wait(120)
    (captured,) = set(calls.iterdir()) - before
    assert soundfile.read(captured, dtype="int16")[0].tolist() == audio.tolist()
