import asyncio
import socket
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
import soundfile

from support.commands import ROOT, environment, json_lines, turncue, wait_for
from support.listening import assert_same, hear, of_type
from support.server import served
from turncue import TurncueError
from turncue.audio.pcm import to_int16
from turncue.client import Client


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with served("--workdir", tmp_path_factory.mktemp("serve"), env=environment(TURNCUE_TOKEN="secret")) as found:
        yield found


@pytest.fixture
def client(running):
    return Client(running[1], "secret", patience_s=120)


def test_each_push_returns_what_a_local_one_does(client, detector, two_turns):
    remote, local = (source.stream(frames=True, offset=7) for source in (client, detector))
    for number, chunk in enumerate(np.array_split(to_int16(two_turns), 57)):
        remote.playback = local.playback = 3 < number < 20
        assert_same(*([output.to_dict() for output in stream.push(chunk)] for stream in (remote, local)))
    with pytest.raises(TurncueError, match="NaN"):
        remote.push(np.float32([np.nan]))
    for stream in (remote, local):
        stream.push(to_int16(two_turns[:20000]))
    assert_same(*([output.to_dict() for output in stream.close()] for stream in (remote, local)))
    wait_for(lambda: all(thread.name != "turncue-client" for thread in threading.enumerate()))


def test_chunks_that_split_steps_and_samples_give_the_same_events_at_the_same_push(client, detector, two_turns):
    audio = to_int16(two_turns[:40000]).tobytes()
    remote, local = (source.stream(frames=True) for source in (client, detector))
    chunks = [audio[start : start + 333] for start in range(0, len(audio), 333)]
    heard = [
        [output.to_dict() | {"push": number} for number, chunk in enumerate(chunks) for output in stream.push(chunk)]
        for stream in (remote, local)
    ]
    assert_same(*heard)
    assert_same(*([output.to_dict() for output in stream.close()] for stream in (remote, local)))


def test_a_long_recording_is_fed_at_once_and_read_as_it_is_decided(client, detector, two_turns):
    audio = np.tile(to_int16(two_turns), 5)

    async def listen():
        async with client.async_stream() as stream:
            stream.feed(audio)
            early = await anext(aiter(stream))
            return [event.to_dict() for event in [early, *await stream.close()]]

    assert_same(asyncio.run(listen()), hear(detector, [audio]))


def test_the_command_line_and_the_example_use_it(running, two_turns, tmp_path):
    soundfile.write(path := tmp_path / "call.wav", two_turns, 16000)
    env, options = environment(TURNCUE_TOKEN="secret"), [path, "--json", "--playback", "0-2"]
    remotely = json_lines(turncue("detect", *options, "--url", f"http://{running[1]}/", env=env))
    assert_same(remotely, json_lines(turncue("detect", *options)))
    assert "token is missing" in turncue("detect", path, "--url", running[1]).stderr
    example = [sys.executable, ROOT / "examples/detect_file.py", path]
    here, there = (subprocess.check_output([*example, *url], env=env) for url in ([], [running[1]]))
    assert here == there
    assert here.count(b"turn_end\n") == 2


def test_a_server_that_stays_away_is_an_error_or_else_the_bundled_model(detector, two_turns):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = Client(f"127.0.0.1:{deaf.getsockname()[1]}", patience_s=0.3)
        with pytest.raises(TurncueError, match="/v1/stream"), client.stream() as stream:
            stream.push(two_turns)
        assert_same(hear(client, [two_turns], fall_back=True), hear(detector, [two_turns]))


def test_a_replica_killed_in_mid_turn_costs_no_turn(running, client, detector, two_turns):
    audio = to_int16(two_turns)
    expected = hear(detector, [audio])
    second = of_type(expected, "turn_end")[1]
    cut, stream = round(16000 * (second["start"] + second["end"]) / 2), client.stream()
    events = stream.push(audio[:cut])
    assert (events[-1].turn, events[-1].type) == (2, "turn_start")
    family = psutil.Process(running[0].pid).children(recursive=True)
    next(process for process in family if "turncue:detector" in " ".join(process.cmdline())).kill()
    events = [event.to_dict() for event in events + stream.push(audio[cut:]) + stream.close()]
    for got, wanted in zip(*(of_type(heard, "turn_start", "turn_end") for heard in (events, expected)), strict=True):
        assert (got["type"], got["turn"], got["start"]) == (wanted["type"], wanted["turn"], wanted["start"])
        assert got["time"] == pytest.approx(wanted["time"], abs=0.25)
