"""A server's streams, shaped like those of a `Detector`."""

import asyncio
import threading
import weakref
from collections.abc import Coroutine
from typing import Any, Self, Unpack

import numpy as np

from turncue.audio.pcm import Chunk, Encoding, decode_chunk
from turncue.audio.resample import resampler_for
from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.core.errors import TurncueError
from turncue.streaming.aio.connection import Server
from turncue.streaming.aio.replay import Outputs
from turncue.streaming.aio.stream import AsyncStream
from turncue.streaming.controls import Changes, Settings, StreamControls

__all__ = ["AsyncStream", "Client", "RemoteStream"]


class Client:
    def __init__(self, url: str, token: str | None = None, **options: Any) -> None:
        """`options` are those of `AsyncStream`, for every stream."""
        self._server, self._options = Server.at(url, token), options

    def stream(self, sample_rate: int = SAMPLE_RATE, **options: Any) -> "RemoteStream":
        encoding = (self._options | options).get("encoding", "pcm16")
        return RemoteStream(self.async_stream(sample_rate, **options), encoding)

    def async_stream(self, sample_rate: int = SAMPLE_RATE, **options: Any) -> AsyncStream:
        return AsyncStream(self._server, sample_rate, **self._options | options)


class RemoteStream(StreamControls):
    """`push` returns when the server has decided on that audio, reconnecting if it must."""

    __slots__ = ("_encoding", "_held", "_loop", "_partial_sample", "_samples", "_step_samples", "_stop", "_stream")

    def __init__(self, stream: AsyncStream, encoding: Encoding) -> None:
        super().__init__(stream.sample_rate)
        self._stream, self._encoding, self._partial_sample = stream, encoding, b""
        self._held: list[Samples] = []
        self._samples, self._step_samples = 0, resampler_for(stream.sample_rate).step_samples
        self._loop, stopped = asyncio.new_event_loop(), asyncio.Event()

        def run(loop: asyncio.AbstractEventLoop) -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(stopped.wait())

        threading.Thread(target=run, args=(self._loop,), name="turncue-client", daemon=True).start()
        # A stream that is dropped without `close` still gives up its socket and its thread.
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, stopped.set)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    @property
    def call_id(self) -> str | None:
        return self._stream.call_id

    @property
    def settings(self) -> Settings:
        return self._stream.settings

    def update(self, **changes: Unpack[Changes]) -> None:
        self._stream.update(**changes)  # between pushes, the other thread has no audio to decide

    def push(self, chunk: Chunk) -> Outputs:
        if not self._stop.alive:
            raise TurncueError("this stream is closed")
        samples, self._partial_sample = decode_chunk(chunk, self._encoding, self._partial_sample)
        self._held.append(samples)
        before, self._samples = self._samples, self._samples + len(samples)
        # Waking the other thread is most of the cost, and until a step is whole it has nothing to do but connect.
        if before and before // self._step_samples == self._samples // self._step_samples:
            return []
        return self._result(self._push_held())

    def close(self) -> Outputs:
        with self:
            return self._result(self._close()) if self._stop.alive else []

    async def _push_held(self) -> Outputs:
        held, self._held = self._held, []
        return await self._stream.push(np.concatenate(held)) if held else []

    async def _close(self) -> Outputs:
        return await self._push_held() + await self._stream.close()

    def _result(self, work: Coroutine[None, None, Outputs]) -> Outputs:
        self._stream.playback = self.playback
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except KeyboardInterrupt:
            self._stop()  # that chunk's events would go to nobody
            raise
