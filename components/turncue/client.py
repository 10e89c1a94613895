"""A server's streams, shaped like those of a `Detector`."""

import asyncio
import threading
import weakref
from collections.abc import Coroutine
from typing import Any, Self

from turncue.audio.pcm import Chunk
from turncue.core.clock import SAMPLE_RATE
from turncue.core.errors import TurncueError
from turncue.streaming.aio.connection import Server
from turncue.streaming.aio.replay import Outputs
from turncue.streaming.aio.stream import AsyncStream
from turncue.streaming.controls import StreamControls

__all__ = ["AsyncStream", "Client", "RemoteStream"]


class Client:
    def __init__(self, url: str, token: str | None = None, **options: Any) -> None:
        """`options` are those of `AsyncStream`, for every stream."""
        self._server, self._options = Server.at(url, token), options

    def stream(self, sample_rate: int = SAMPLE_RATE, **options: Any) -> "RemoteStream":
        return RemoteStream(self.async_stream(sample_rate, **options))

    def async_stream(self, sample_rate: int = SAMPLE_RATE, **options: Any) -> AsyncStream:
        return AsyncStream(self._server, sample_rate, **self._options | options)


class RemoteStream(StreamControls):
    """`push` returns when the server has decided on that audio, reconnecting if it must."""

    __slots__ = ("_loop", "_stop", "_stream")

    def __init__(self, stream: AsyncStream) -> None:
        super().__init__(stream.sample_rate, stream.eagerness)
        self._stream = stream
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

    def push(self, chunk: Chunk) -> Outputs:
        if not self._stop.alive:
            raise TurncueError("this stream is closed")
        return self._result(self._stream.push(chunk))

    def close(self) -> Outputs:
        with self:
            return self._result(self._stream.close()) if self._stop.alive else []

    def _result(self, work: Coroutine[None, None, Outputs]) -> Outputs:
        self._stream.playback, self._stream.eagerness = self.playback, self.eagerness
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except KeyboardInterrupt:
            self._stop()  # that chunk's events would go to nobody
            raise
