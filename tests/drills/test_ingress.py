"""What each ingress opens to the network, and how it stops."""

import httpx
import psutil
import pytest

from support.commands import environment
from support.machines import HERE
from support.server import assert_stops_cleanly, served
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
    process, port, calls = running
    assert_stops_cleanly(process, f"{HERE}:{port}", calls, to_int16(two_turns[:32000]), additional_headers=TOKEN)
    show("the caller got 1012")
