"""The library, the command line and the server are the same detector."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest
import soundfile
import soxr
from websockets.sync.client import connect

from support.commands import json_lines, turncue, wait_for
from support.listening import assert_same, hear, of_type
from support.server import converse, metric, served
from turncue.audio.pcm import to_int16, to_mulaw
from turncue_flows.compute.cluster import free_port
from turncue_flows.serving.loadtest.traffic import trial


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served("--workdir", tmp_path_factory.mktemp("serve")) as (process, address):
        yield address
        family = psutil.Process(process.pid).children(recursive=True)
        listening = {c.laddr.ip for member in family for c in member.net_connections() if c.status == "LISTEN"}
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert not [member for member in family if member.is_running() and member.status() != "zombie"]


@pytest.fixture
def http(server):
    with httpx.Client(base_url=f"http://{server}", trust_env=False, timeout=60) as client:
        yield client


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_library_command_line_socket_and_upload_agree(detector, two_turns, server, http, tmp_path, rate):
    audio, path = to_int16(soxr.resample(two_turns, 16000, rate)), tmp_path / "call.wav"
    soundfile.write(path, audio, rate)
    cut = 4 * rate  # the agent speaks over the first turn
    stream = detector.stream(rate, frames=True)
    stream.playback = True
    outputs = stream.push(audio[:cut])
    stream.playback = False
    expected = [output.to_dict() for output in outputs + stream.push(audio[cut:]) + stream.close()]
    assert [event["turn"] for event in of_type(expected, "interrupt")] == [1]
    assert len(of_type(expected, "turn_end")) == 2

    printed = json_lines(turncue("detect", path, "--json", "--frames", "--playback", "0-4"))
    assert_same(printed, [output | {"file": str(path)} for output in expected])
    messages = [{"type": "playback", "active": True}, *pieces(audio[:cut].tobytes(), 333)]
    messages += [{"type": "playback", "active": False}, audio[cut:].tobytes()]
    ready, *sent = converse(server, messages, f"sample_rate={rate}&frames=true")
    assert ready == {"type": "ready", "model": detector.manifest.name, "call_id": ready["call_id"]}
    assert_same(sent, expected)
    for upload in ({"content": path.read_bytes()}, {"files": {"file": path.read_bytes()}}):
        assert_same(http.post("/v1/detect?frames=true&playback=0-4", **upload).json()["events"], expected)


def test_concurrent_calls_are_batched_and_each_gets_its_own_events(detector, two_turns, server):
    calls = [to_mulaw(soxr.resample(two_turns[1000 * number :], 16000, 8000)).tobytes() for number in range(8)]

    def steps_and_batches():
        return np.array([metric(server, "audio_seconds_total") / 0.08, metric(server, "step_seconds_count")])

    before = steps_and_batches()
    with ThreadPoolExecutor(8) as pool:
        query = "sample_rate=8000&encoding=mulaw&eagerness=high&offset=100"
        answers = list(pool.map(lambda call: converse(server, pieces(call, 8000), query), calls))
    steps, batches = steps_and_batches() - before
    assert round(steps) == sum(len(call) // 640 for call in calls)
    assert batches < steps
    for call, answer in zip(calls, answers, strict=True):
        assert_same(
            answer[1:], hear(detector, [call], sample_rate=8000, encoding="mulaw", eagerness="high", offset=100)
        )


def test_a_mistake_gets_an_error_and_the_stream_goes_on(detector, two_turns, server):
    mistakes = ["not json", {"type": "rewind"}, {"type": "playback", "active": "maybe"}, np.float32([np.nan]).tobytes()]
    _, *said = converse(server, [*mistakes, two_turns.tobytes()], "encoding=float32")
    for error, cause in zip(said, ["JSON", "rewind", "active", "NaN"], strict=False):
        assert error["type"] == "error"
        assert cause in error["message"]
    assert_same(said[4:], hear(detector, [two_turns]))


@pytest.mark.parametrize(
    ("query", "cause"),
    [("sample_rate=16", "sample rate"), ("encoding=mp3", "encoding"), ("rate=8000", "rate: unknown key")],
)
def test_bad_options_are_refused_by_name(server, query, cause):
    (error,) = converse(server, [], query)
    assert error["type"] == "error"
    assert cause in error["message"]


def test_a_page_from_another_site_is_refused(server):
    assert "may not use" in converse(server, [], origin="https://example.com")[0]["message"]
    assert converse(server, [], origin=f"http://{server}")[0]["type"] == "ready"


def test_a_site_that_points_its_name_at_loopback_is_refused(http):
    assert http.post("/v1/detect", headers={"Host": "site.test", "Origin": "http://site.test"}).status_code == 403


def test_a_caller_that_vanishes_leaves_nothing_open(server, two_turns):
    with connect(f"ws://{server}/v1/stream", proxy=None) as socket:
        socket.recv()
        assert metric(server, "open_streams") == 1
        socket.send(to_int16(two_turns).tobytes())
        socket.socket.shutdown(2)
    assert wait_for(lambda: metric(server, "open_streams") == 0, 30)


def test_health_and_a_bad_upload(http, detector):
    assert http.get("/healthz").json() == {"status": "ok", "model": detector.manifest.name}
    refused = http.post("/v1/detect", content=b"not audio")
    assert (refused.status_code, refused.json()) == (400, {"type": "error", "message": "not an audio file"})


def test_on_a_cluster_it_never_takes_over_a_server_that_is_running(cluster, tmp_path):
    with served("--workdir", tmp_path, env=cluster) as (_, address):
        second = turncue("serve", "--port", free_port(), "--workdir", tmp_path, env=cluster)
        assert "runs Ray Serve already" in second.stderr
        assert converse(address, [])[0]["type"] == "ready"


def test_a_port_in_use_gets_one_line(server, tmp_path):
    done = turncue("serve", "--port", server.split(":")[1], cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, f"turncue: cannot listen on {server}: address already in use\n")


def test_a_load_trial_times_each_event_from_its_deciding_chunk(server, two_turns):
    outcome = asyncio.run(trial(f"ws://{server}/v1/stream", to_int16(two_turns), 0.08, tried=3, seconds=3))
    assert outcome.admitted == 3
    assert 0 < outcome.p99_s < np.inf


def test_detect_names_each_bad_file_and_still_does_the_others(two_turns, tmp_path):
    soundfile.write(tmp_path / "good.flac", two_turns, 16000)
    soundfile.write(tmp_path / "empty.wav", two_turns[:0], 16000)
    (tmp_path / "notes.mp3").write_text("not audio")
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile good.flac\n")
    done = turncue("detect", "gone.wav", "notes.mp3", "empty.wav", "list.wav", "good.flac", cwd=tmp_path)
    causes = [
        "gone.wav: no such file or directory",
        "notes.mp3: not an audio file",
        "empty.wav: contains no audio",
        "list.wav: not an audio file",
    ]
    assert (done.returncode, done.stderr.splitlines()) == (1, [f"turncue: {cause}" for cause in causes])
    assert done.stdout.count("turn_end ") == 2
