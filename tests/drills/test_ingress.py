"""What each ingress opens to the network, and how it stops."""

import json

import httpx
import numpy as np
import psutil
import pytest
import soundfile
from websockets.sync.client import connect

from support.commands import environment
from support.machines import HERE
from support.server import last_words, served
from turncue.audio.pcm import to_int16

TOKEN = {"Authorization": "Bearer secret"}


@pytest.fixture(scope="module", params=["direct", "proxy", "haproxy"])
def running(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    options = ["--ingress", request.param, "--host", "0.0.0.0", "--workdir", folder, "--capture", folder / "calls"]
    with served(*options, env=environment(TURNCUE_TOKEN="secret")) as (process, address):
        yield process, int(address.split(":")[1]), folder / "calls"


def test_7_only_the_served_port_is_open_to_the_network(running, show):
    process, port, _ = running
    family = psutil.Process(process.pid).children(recursive=True)
    listening = {c.laddr for member in family for c in member.net_connections() if c.status == "LISTEN"}
    assert {place.port for place in listening if not place.ip.endswith("127.0.0.1")} == {port}
    assert httpx.get(f"http://{HERE}:{port}/metrics", trust_env=False, timeout=60).status_code == 401
    show(f"{len(listening) - 1} others are on loopback")


def test_8_sigterm_closes_a_call_and_keeps_its_capture(running, two_turns, show):
    (process, port, calls), audio = running, to_int16(two_turns[:32000])
    with connect(f"ws://{HERE}:{port}/v1/stream", proxy=None, additional_headers=TOKEN, max_queue=None) as socket:
        for message in ('{"type": "playback", "active": true}', audio.tobytes(), '{"type": "mark", "id": 1}'):
            socket.send(message)
        while json.loads(socket.recv())["type"] != "mark":
            pass
        process.terminate()
        assert last_words(socket) == ("the server is stopping; connect again", 1012)
    process.wait(120)
    (captured,) = calls.iterdir()
    assert np.array_equal(soundfile.read(captured, dtype="int16")[0], audio)
    show("the caller got 1012")
