import json
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from support.commands import BIN
from turncue_flows.cluster import free_port


@contextmanager
def served(*arguments, env=None):
    """`turncue serve`, as a process and its address."""
    port = free_port()
    command = [BIN / "turncue", "serve", "--port", str(port), *arguments]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("Serving ")
            yield process, f"127.0.0.1:{port}"
        finally:
            process.terminate()


def converse(address, messages, query="", **options):
    """Everything that the server says, given these messages and then `close`."""
    with connect(f"ws://{address}/v1/stream?{query}", proxy=None, max_queue=None, **options) as socket:
        said = [json.loads(socket.recv())]
        if said[0]["type"] != "ready":
            return said
        for message in [*messages, {"type": "close"}]:
            socket.send(json.dumps(message) if isinstance(message, dict) else message)
        return said + [json.loads(message) for message in socket]
