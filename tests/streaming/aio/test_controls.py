"""The client's streams, and async ones, take the same changes as the library's."""

import asyncio
import os
import signal
import socket
import threading

import numpy as np
import pytest

from support.bundles import with_policy
from turncue import Detector, TurncueError
from turncue.client import AsyncStream, Client


@pytest.fixture
def unanswered():
    """A client whose server takes the connection and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield Client(f"127.0.0.1:{silent.getsockname()[1]}"), silent


@pytest.mark.parametrize("kind", ["stream", "async_stream"])
def test_a_setting_that_cannot_work_raises(unanswered, kind):
    stream = getattr(unanswered[0], kind)()
    for name, value in (("playback", None), ("playback", "false"), ("eagerness", "keen"), ("eagerness", None)):
        with pytest.raises(TurncueError, match=f"{name} must be"):
            setattr(stream, name, value)
    for name in ("eagernes", "frames", "encoding", "sample_rate"):
        with pytest.raises(AttributeError):
            setattr(stream, name, 8000)
    assert (stream.playback, stream.eagerness) == (False, "medium")


def test_eagerness_applies_to_the_audio_fed_after_it(two_turns, tmp_path):
    detector = Detector.load(with_policy(tmp_path / "patient", "low", min_silence_s=2))

    async def waits():
        stream = AsyncStream(detector)
        stream.feed(two_turns)
        stream.eagerness = "low"
        stream.feed(two_turns)
        return [event.time - event.end for event in await stream.close() if event.type == "turn_end"]

    assert [wait > 1.99 for wait in asyncio.run(waits())] == [False, False, True, True]


def test_ctrl_c_ends_a_push_and_closes_its_stream(unanswered):
    client, silent = unanswered
    connections = []

    def press_once_connected():
        connections.append(silent.accept()[0])
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press_once_connected, daemon=True).start()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with client.stream(patience_s=5) as stream:
            with pytest.raises(KeyboardInterrupt):
                stream.push(np.zeros(16000, np.int16))
            with pytest.raises(TurncueError, match="this stream is closed"):
                stream.push(np.zeros(16000, np.int16))
    finally:
        signal.signal(signal.SIGINT, before)
        connections[0].close()
