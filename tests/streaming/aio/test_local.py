"""An async stream with the model in its own process."""

import asyncio
import threading

import numpy as np
import pytest

from support.listening import assert_same, hear, silence
from turncue.audio.pcm import encode_chunk
from turncue.client import AsyncStream
from turncue.integrations.call_audio import CallAudio


@pytest.fixture
def call(two_turns):
    samples = np.concatenate([silence(2), two_turns, silence(6)])
    return samples[: len(samples) // 1280 * 1280]


@pytest.mark.parametrize("size", [320, 1280, 3000])
def test_it_says_what_a_plain_stream_does(detector, call, size):
    async def outputs():
        stream = AsyncStream(detector, frames=True)
        said = [one for start in range(0, len(call), size) for one in await stream.push(call[start : start + size])]
        return [output.to_dict() for output in said + await stream.close()]

    assert_same(asyncio.run(outputs()), hear(detector, [call], frames=True))


def test_the_network_runs_off_the_event_loop_and_silence_wakes_no_thread(detector, call, monkeypatch):
    threads, step = [], detector.engine.step
    monkeypatch.setattr(detector.engine, "step", lambda *inputs: threads.append(threading.get_ident()) or step(*inputs))

    async def listen():
        stream = AsyncStream(detector)
        for chunk in call.reshape(-1, 1280):
            await stream.push(chunk)
        asyncio.get_running_loop().run_in_executor = None  # so that any use of a thread fails
        for chunk in silence(4).reshape(-1, 320):
            await stream.push(chunk)
        del asyncio.get_running_loop().run_in_executor
        return await stream.close()

    assert asyncio.run(listen()) == []
    assert threads
    assert threading.get_ident() not in threads


@pytest.mark.parametrize("encoding", ["pcm16", "mulaw"])
def test_a_frameworks_frames_of_any_size_give_the_same_events(detector, call, encoding):
    audio = encode_chunk(call, encoding)
    expected = hear(detector, [audio], encoding=encoding)

    async def events():
        heard = asyncio.Queue()
        line = CallAudio(detector, "medium", heard.put_nowait, encoding)
        for start in range(0, len(audio), 441):
            line.hear(audio[start : start + 441], 16000)
        assert line.seconds == pytest.approx(len(call) / 16000)
        async with asyncio.timeout(60):
            said = [(await heard.get()).to_dict() for _ in expected]
        await line.close()
        return said

    assert_same(asyncio.run(events()), expected)
