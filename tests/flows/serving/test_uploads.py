"""One bad upload hurts only itself."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx
import numpy as np
import psutil
import pytest
from websockets.sync.client import connect

from support.audio_files import encoded, mutations
from support.calls import assemble
from support.commands import json_lines, turncue, wait_for
from support.listening import assert_same, hear, of_type
from support.server import served
from turncue.audio.pcm import to_int16
from turncue.corpus.schema import Label

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with served("--workdir", tmp_path_factory.mktemp("serve")) as process_and_address:
        yield process_and_address


@pytest.fixture(scope="module")
def server(running):
    return running[1]


@pytest.fixture
def http(server):
    with httpx.Client(base_url=f"http://{server}", trust_env=False, timeout=120) as client:
        yield client


@pytest.fixture(scope="module")
def hours_of_work():
    return encoded(np.zeros(16000 * 60, np.float32), ".flac", options={"metadata_header_padding": "0"}) * 600


def decoders_at_work(running):
    """The server's child processes that have an upload open."""
    found = []
    for child in psutil.Process(running[0].pid).children(recursive=True):
        with suppress(psutil.Error):
            if "decoder_process" in " ".join(child.cmdline()) and child.num_fds() > 3:
                found.append(child)
    return found


@contextmanager
def upload_begun(server, data, length):
    host, port = server.split(":")
    with socket.create_connection((host, int(port)), timeout=120) as connection:
        head = f"POST /v1/detect?playback=0-99999 HTTP/1.1\r\nHost: {server}\r\nContent-Length: {length}\r\n\r\n"
        connection.sendall(head.encode() + data)
        yield connection


@contextmanager
def live_call(server, detector, two_turns):
    """Yields what sends its next 20 ms. At the end it must have had exactly the events of that audio."""
    audio, sent = to_int16(np.tile(two_turns, 8)).reshape(-1)[: len(two_turns) * 8 // 320 * 320].reshape(-1, 320), []
    with connect(f"ws://{server}/v1/stream", proxy=None, max_queue=None) as call:

        def speak():
            sent.append(audio[len(sent) % len(audio)])
            call.send(sent[-1].tobytes())

        call.recv()
        for _ in range(60):  # into its first turn
            speak()
        yield speak
        for _ in range(len(two_turns) // 320):
            speak()
        call.send(json.dumps({"type": "close"}))
        events = list(map(json.loads, call))
    assert len(of_type(events, "turn_end")) >= 2
    assert_same(events, hear(detector, sent))


def turn_ends(reply):
    return of_type(reply.raise_for_status().json()["events"], "turn_end")


def test_a_call_is_heard_from_the_users_side_or_refused(server, http, sample_rows, tmp_path):
    turns = [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2]
    data = encoded(assemble(turns[:3], turns[3:9], [], np.random.default_rng(0))[0][:, ::-1].copy(), ".wav")
    (path := tmp_path / "call.wav").write_bytes(data)
    refused = http.post("/v1/detect", content=data)
    assert refused.status_code == 400
    assert "user_channel=" in refused.json()["message"]
    assert "--user-channel" in turncue("detect", path, "--url", f"ws://{server}").stderr
    ends = turn_ends(http.post("/v1/detect?user_channel=1", content=data))
    remote = json_lines(turncue("detect", path, "--url", f"ws://{server}", "--user-channel", 1, "--json"))
    assert [end["time"] for end in of_type(remote, "turn_end")] == [end["time"] for end in ends]
    assert len(ends) == 3


def test_a_headerless_upload_is_known_by_its_name(http, two_turns):
    data = encoded(two_turns, ".alaw")
    assert len(turn_ends(http.post("/v1/detect", files={"file": ("call.alaw", data)}))) == 2
    assert len(turn_ends(http.post("/v1/detect?name=call.alaw", content=data))) == 2


def test_what_is_missing_from_an_upload_is_said(http, two_turns):
    (warning,) = http.post("/v1/detect", content=encoded(two_turns, ".webm", skip=(1, 3))).json()["warnings"]
    assert "2.0 s of audio is missing" in warning


def test_a_playback_time_too_large_to_count_is_the_clients_mistake(http, two_turns):
    refused = http.post("/v1/detect?playback=0-99999999999999999999", content=encoded(two_turns, ".wav"))
    assert refused.status_code == 400
    assert "ends too late" in refused.json()["message"]


def test_uploads_that_stall_time_out(server, http, two_turns):
    data = encoded(two_turns, ".wav")
    with ExitStack() as stack:
        stalled = [stack.enter_context(upload_begun(server, data[:100], len(data))) for _ in range(16)]
        stalled[0].settimeout(60)
        assert b" 408 " in stalled[0].recv(100)
        wait_for(lambda: http.post("/v1/detect", content=data).is_success, 30)


def test_the_work_stops_when_the_client_leaves(running, server, http, hours_of_work, two_turns):
    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(upload_begun(server, hours_of_work, len(hours_of_work)))
        working = wait_for(lambda: len(found := decoders_at_work(running)) == 2 and found, 30)
    wait_for(lambda: not any(decoder.is_running() for decoder in working) and not decoders_at_work(running), 30)
    assert len(turn_ends(http.post("/v1/detect", content=encoded(two_turns, ".wav")))) == 2


def test_a_decoder_that_crashes_ends_no_call(running, server, http, detector, hours_of_work, two_turns):
    with live_call(server, detector, two_turns), ThreadPoolExecutor() as pool:
        eight_channels = encoded(two_turns[:, None] * np.eye(8)[2], ".wav")
        assert len(turn_ends(http.post("/v1/detect", content=eight_channels))) == 2
        reply = pool.submit(http.post, "/v1/detect?playback=0-99999", content=hours_of_work)
        wait_for(lambda: decoders_at_work(running), 30)[0].send_signal(signal.SIGSEGV)
        assert reply.result().status_code == 400
        assert reply.result().json()["message"] == "its decoder crashed (Segmentation fault)"
        assert len(turn_ends(http.post("/v1/detect", content=eight_channels))) == 2


def test_a_live_call_keeps_its_events_beside_mutated_uploads(server, http, detector, two_turns):
    statuses = []
    with live_call(server, detector, two_turns) as speak:
        for name, data in mutations(two_turns[4000:20000], 2025, seed=1):
            speak()
            reply = http.post(f"/v1/detect?name={name}", content=data)
            statuses.append(reply.status_code)
            if reply.status_code != 200:
                message = reply.json()["message"]
                assert not any(word in message for word in ("\n", "decoder", "memory")), (name, message)
    print(f"{statuses.count(200)} heard, {statuses.count(400)} refused")
    assert set(statuses) == {200, 400}
