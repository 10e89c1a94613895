"""A call's audio as a framework delivers it: at its own rate, and not at all while the microphone is muted."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from turncue.audio.pcm import encode_chunk
from turncue.bundle.policy import Eagerness
from turncue.client import Client
from turncue.core.clock import STEP_S
from turncue.core.errors import TurncueError
from turncue.streaming.aio.stream import AsyncStream
from turncue.streaming.controls import checked_eagerness
from turncue.streaming.detector import Detector
from turncue.streaming.events import CLOSERS, Event

_PATIENCE_S = 1.5  # a caller is waiting
_MUTED_AFTER_S = 0.5

Source = Detector | Client | str | None  # a model, a server or its address, or None for the bundled model


class CallAudio:
    """Calls `on_event` on the event loop. It starts with the first audio, whose rate it takes."""

    def __init__(
        self,
        source: Source,
        eagerness: Eagerness,
        on_event: Callable[[Event], None],
        encoding: Literal["pcm16", "mulaw"] = "pcm16",
    ) -> None:
        self.playback = self.turn_is_open = False
        self._source = Client(source) if isinstance(source, str) else source
        self._eagerness, self._on_event, self._encoding = checked_eagerness(eagerness), on_event, encoding
        self._sample_bytes = 2 if encoding == "pcm16" else 1
        self._stream: AsyncStream | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._heard_at = 0.0
        self._rate = self._step_bytes = 0
        self._rest = b""  # of a step that is not whole yet

    @property
    def seconds(self) -> float:
        return self._stream.seconds + len(self._rest) / self._sample_bytes / self._rate if self._stream else 0

    def hear(self, audio: bytes, sample_rate: int, channels: int = 1) -> None:
        """Several channels are interleaved 16-bit samples."""
        stream = self._stream or self._open(sample_rate)
        if sample_rate != self._rate:
            raise TurncueError(f"the call's audio changed from {self._rate} to {sample_rate} Hz")
        if channels > 1:
            audio = np.frombuffer(audio, np.int16).reshape(-1, channels).mean(1).astype(np.int16).tobytes()
        self._heard_at = time.monotonic()
        self._feed(stream, audio)

    def _open(self, sample_rate: int) -> AsyncStream:
        source = self._source
        opened = source.async_stream if isinstance(source, Client) else partial(AsyncStream, source)
        self._stream = opened(
            sample_rate, eagerness=self._eagerness, encoding=self._encoding, patience_s=_PATIENCE_S, fall_back=True
        )
        self._rate, self._step_bytes, self._rest = sample_rate, round(STEP_S * sample_rate) * self._sample_bytes, b""
        self._tasks = [asyncio.create_task(work(self._stream)) for work in (self._pass_on, self._fill_gaps)]
        return self._stream

    def _feed(self, stream: AsyncStream, audio: bytes) -> None:
        """In whole steps. Each frame finds the CPU's caches cold, so the less that it runs the better."""
        self._rest += audio
        if whole := len(self._rest) // self._step_bytes * self._step_bytes:
            steps, self._rest = self._rest[:whole], self._rest[whole:]
            stream.playback = self.playback
            stream.feed(steps)

    async def close(self) -> None:
        stream, tasks, self._stream, self._tasks = self._stream, self._tasks, None, []
        if stream:
            stream.abandon()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self.turn_is_open = False

    async def _pass_on(self, stream: AsyncStream) -> None:
        async for event in stream:
            assert isinstance(event, Event)
            self.turn_is_open = event.type not in CLOSERS
            self._on_event(event)

    async def _fill_gaps(self, stream: AsyncStream) -> None:
        """The detector's only clock is the audio, so without this a turn cut short by muting would never end."""
        while True:
            await asyncio.sleep(STEP_S if self.turn_is_open else _MUTED_AFTER_S)
            if self.turn_is_open and time.monotonic() - self._heard_at > _MUTED_AFTER_S:
                self._feed(stream, encode_chunk(np.zeros(round(STEP_S * self._rate), np.float32), self._encoding))
