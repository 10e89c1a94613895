"""A call's audio as a framework delivers it: at its own rate, and not at all while the microphone is muted."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

import numpy as np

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

    def __init__(self, source: Source, eagerness: Eagerness, on_event: Callable[[Event], None]) -> None:
        self.playback = self.turn_is_open = False
        self._source = Client(source) if isinstance(source, str) else source
        self._eagerness, self._on_event = checked_eagerness(eagerness), on_event
        self._stream: AsyncStream | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._heard_at = 0.0

    @property
    def seconds(self) -> float:
        return self._stream.seconds if self._stream else 0

    def hear(self, audio: bytes | np.ndarray, sample_rate: int, channels: int = 1) -> None:
        """Bytes are interleaved 16-bit samples."""
        if self._stream is None:
            source = self._source
            opened = source.async_stream if isinstance(source, Client) else partial(AsyncStream, source)
            self._stream = opened(sample_rate, eagerness=self._eagerness, patience_s=_PATIENCE_S, fall_back=True)
            self._tasks = [asyncio.create_task(work(self._stream)) for work in (self._pass_on, self._fill_gaps)]
        if sample_rate != self._stream.sample_rate:
            raise TurncueError(f"the call's audio changed from {self._stream.sample_rate} to {sample_rate} Hz")
        if channels > 1:
            audio = np.frombuffer(audio, np.int16).reshape(-1, channels).mean(1).astype(np.int16)
        self._stream.playback, self._heard_at = self.playback, time.monotonic()
        self._stream.feed(audio)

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
                stream.playback = self.playback
                stream.feed(np.zeros(round(STEP_S * stream.sample_rate), np.int16))
