"""A server with a token, tight limits and capture."""

import base64
import json
import time
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from support.calls import assemble, labelled_pauses
from support.commands import environment, turncue, wait_for
from support.listening import assert_same, hear
from support.server import assert_stops_cleanly, converse, last_words, metric, served
from turncue.audio.pcm import to_int16
from turncue.corpus.labelling.vad import speech_spans
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label

TOKEN = {"Authorization": "Bearer second"}


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    for name in (f"call-1000-{'0' * 32}.flac", "call-1000-notes.txt"):
        (folder / name).touch()
    return folder


@pytest.fixture(scope="module")
def running(tmp_path_factory, calls):
    options = ["--max-streams", 3, "--set", "idle_s=4", "--set", "origins=[https://app.test]", "--capture", calls]
    env = environment(TURNCUE_TOKEN="first, second")
    with served("--workdir", tmp_path_factory.mktemp("serve"), *options, env=env) as found:
        yield found


@pytest.fixture(scope="module")
def server(running):
    return running[1]


@pytest.fixture(autouse=True)
def nothing_is_left_open(request):
    yield
    if "server" in request.fixturenames:
        wait_for(lambda: not metric(request.getfixturevalue("server"), "open_streams", TOKEN), 60)


def opened(server, query="", **options):
    return connect(f"ws://{server}/v1/stream?{query}", proxy=None, additional_headers=TOKEN, **options)


def test_off_loopback_there_is_no_server_without_a_token(tmp_path):
    done = turncue("serve", "--host", "0.0.0.0", cwd=tmp_path)
    assert done.stderr == "turncue: a server off loopback needs a token in TURNCUE_TOKEN, or else --no-auth\n"


def test_everything_but_health_needs_a_token(server):
    for headers in ({}, {"Authorization": "Bearer third"}, {"Authorization": "Basic second"}):
        assert "token" in converse(server, [], additional_headers=headers)[0]["message"]
        for method, path in (("GET", "metrics"), ("POST", "v1/detect")):
            assert httpx.request(method, f"http://{server}/{path}", headers=headers, trust_env=False).status_code == 401
    assert httpx.get(f"http://{server}/healthz", trust_env=False).is_success
    from_a_page = ["turncue", "bearer." + base64.urlsafe_b64encode(b"first").decode().rstrip("=")]
    assert converse(server, [], subprotocols=from_a_page, origin="https://app.test")[0]["type"] == "ready"
    assert converse(server, [], subprotocols=from_a_page, origin="https://other.test")[0]["type"] == "error"


def test_a_full_server_says_when_to_come_back(server):
    with ExitStack() as stack:
        assert all("ready" in stack.enter_context(opened(server)).recv() for _ in range(3))
        with opened(server) as refused:
            assert json.loads(refused.recv())["retry_after"] == 5
            with pytest.raises(ConnectionClosed, match="1013"):
                refused.recv()
    assert metric(server, "refusals_total", TOKEN, reason="full") == 1


def test_an_idle_stream_is_closed(server):
    with opened(server) as socket:
        assert last_words(socket) == ("nothing was sent for 4 s", 1008)


def test_a_message_may_come_in_fragments_and_text_must_be_utf8(server, detector, two_turns):
    audio = to_int16(two_turns).tobytes()
    _, *events = converse(server, [[audio[:999], audio[999:]]], additional_headers=TOKEN)
    assert_same(events, hear(detector, [audio]))
    with opened(server) as socket:
        socket.send(b"\xff", text=True)
        assert last_words(socket)[1] == 1007


def test_an_oversized_message_is_skipped(server, detector, two_turns):
    messages = [bytes(10 * 2**20 + 2), "x" * 2000, to_int16(two_turns).tobytes()]
    _, audio, text, *events = converse(server, messages, additional_headers=TOKEN)
    assert "10 MB" in audio["message"]
    assert "binary" in text["message"]
    assert_same(events, hear(detector, [to_int16(two_turns)]))


@pytest.mark.parametrize(
    ("size", "count", "cause"), [(0, 70_000, "messages a second"), (2**22, 12, "faster than real")]
)
def test_a_flood_ends_only_its_own_stream(server, detector, two_turns, size, count, cause):
    with opened(server) as flood:
        with suppress(ConnectionClosed):
            for _ in range(count):
                flood.send(bytes(size))
        beside = converse(server, [to_int16(two_turns).tobytes()], additional_headers=TOKEN)
        assert cause in last_words(flood)[0]
    assert_same(beside[1:], hear(detector, [to_int16(two_turns)]))


def test_a_client_that_never_reads_is_dropped(server):
    with opened(server, max_queue=1, compression=None, close_timeout=0) as socket, suppress(ConnectionClosed):
        wait_for(lambda: metric(server, "open_streams", TOKEN))
        for _ in range(35_000):  # each gets an error that repeats it, which soon fills the network's buffers
            socket.send(json.dumps({"type": "x" * 900}))
        wait_for(lambda: socket.send(b"") or not metric(server, "open_streams", TOKEN), 60)
    assert 10_000 < metric(server, "client_errors_total", TOKEN) < 35_000


def test_a_captured_call_labels_itself_and_old_ones_are_deleted(server, calls, sample_rows):
    turns = [row for row in sample_rows if row.label is Label.COMPLETE and row.duration > 2]
    audio, truth = assemble(turns[:8], [row for row in turns if len(row.spans) == 1], [], np.random.default_rng(0))
    user, messages, sent = to_int16(audio[:, 0]), [], 0
    for number, edge in enumerate(round(16000 * edge) for span in speech_spans(audio[:, 1].copy()) for edge in span):
        messages += [user[sent : (sent := edge)].tobytes(), {"type": "playback", "active": not number % 2}]
    messages.append(user[sent:].tobytes())
    started = time.time()
    for query in ("capture=false", ""):
        converse(server, messages, query, additional_headers=TOKEN)

    (captured,) = wait_for(lambda: list(calls.glob("call-*.flac")))
    assert captured.stat().st_mtime > started
    assert captured.stat().st_mode & 0o077 == 0
    assert np.array_equal(soundfile.read(captured, dtype="int16")[0], user)
    assert (calls / "call-1000-notes.txt").exists()
    found = list(labelled_pauses(row for batch in find_batches([calls]) for row in ingest(batch, DataConfig())))
    right = [any(abs(time - at) < 0.25 and kind == wanted for time, kind in found) for at, wanted in truth]
    assert len(right) >= 8
    assert np.mean(right) >= 0.9


def test_sigterm_closes_an_open_call_and_keeps_its_capture(running, calls, two_turns):
    """Last, since it stops the server."""
    assert_stops_cleanly(*running, calls, to_int16(two_turns[:32000]), additional_headers=TOKEN)
