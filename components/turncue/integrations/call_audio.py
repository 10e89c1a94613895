"""A call's audio as a framework delivers it: at its own rate, and not at all while the microphone is muted."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np

from turncue.audio.pcm import encode_chunk
from turncue.bundle.policy import Eagerness
from turncue.client import Client
from turncue.core.clock import STEP_S
from turncue.core.errors import TurncueError
from turncue.core.ids import given_ids
from turncue.streaming.aio.stream import AsyncStream
from turncue.streaming.controls import Changes, Settings
from turncue.streaming.detector import Detector
from turncue.streaming.events import CLOSERS, Event, Frame

_PATIENCE_S = 1.5  # a caller is waiting
_MUTED_AFTER_S = 0.5

Source = Detector | Client | str | None  # a model, a server or its address, or None for the bundled model


class CallAudio:
    """Calls `on_event` on the event loop. It starts with the first audio, whose rate it takes.

    `on_frame` hears of the steps that the network is awake for.
    """

    def __init__(
        self,
        source: Source,
        eagerness: Eagerness,
        on_event: Callable[[Event], None],
        encoding: Literal["pcm16", "mulaw"] = "pcm16",
        on_frame: Callable[[Frame], None] | None = None,
    ) -> None:
        self.playback = self.turn_is_open = False
        self._source = Client(source) if isinstance(source, str) else source
        self._settings = Settings().changed({"eagerness": eagerness})
        self._on_event, self._on_frame, self._encoding = on_event, on_frame, encoding
        self._sample_bytes = 2 if encoding == "pcm16" else 1
        self._stream: AsyncStream | None = None
        self._passing_on: asyncio.Task[None] | None = None
        self._gap_timer: asyncio.TimerHandle | None = None
        self._ids: dict[str, Any] = {}
        self._heard_at = 0.0
        self._rate = self._step_bytes = 0
        self._rest = b""  # of a step that is not whole yet

    @property
    def seconds(self) -> float:
        return self._stream.seconds + len(self._rest) / self._sample_bytes / self._rate if self._stream else 0

    @property
    def settings(self) -> Settings:
        return self._stream.settings if self._stream else self._settings

    def update(self, **changes: Unpack[Changes]) -> None:
        if self._stream:
            self._stream.update(**changes)
        else:
            self._settings = self._settings.changed(changes)

    @property
    def call_id(self) -> str | None:
        return self._stream.call_id if self._stream else self._ids.get("call_id")

    def identify(self, call_id: str | None, caller_id: str | None) -> None:
        """For a server that keeps calls. It counts from the first audio, and what is None stays as it is."""
        self._ids |= given_ids(call_id, caller_id)

    def has_decided(self, seconds: float) -> bool:
        """Whether the detector has heard every whole step up to then."""
        return not self._stream or self._stream.decided_seconds > seconds - STEP_S - 1e-6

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
            sample_rate,
            encoding=self._encoding,
            frames="awake" if self._on_frame else False,
            patience_s=_PATIENCE_S,
            fall_back=True,
            **self._ids,
            **self._settings.as_options(),
        )
        self._rate, self._step_bytes, self._rest = sample_rate, round(STEP_S * sample_rate) * self._sample_bytes, b""
        self._passing_on = asyncio.create_task(self._pass_on(self._stream))
        return self._stream

    def _feed(self, stream: AsyncStream, audio: bytes) -> None:
        """In whole steps. Each frame finds the CPU's caches cold, so the less that it runs the better."""
        self._rest += audio
        if whole := len(self._rest) // self._step_bytes * self._step_bytes:
            steps, self._rest = self._rest[:whole], self._rest[whole:]
            stream.playback = self.playback
            stream.feed(steps)

    async def close(self) -> None:
        self.identify(self.call_id, None)
        self._settings, self.turn_is_open = self.settings, False
        stream, passing_on, self._stream, self._passing_on = self._stream, self._passing_on, None, None
        self._watch_for_gap(None)
        if stream and passing_on:
            stream.abandon()
            passing_on.cancel()
            await asyncio.gather(passing_on, return_exceptions=True)

    async def _pass_on(self, stream: AsyncStream) -> None:
        async for output in stream:
            if isinstance(output, Event):
                self.turn_is_open = output.type not in CLOSERS
                self._watch_for_gap(_MUTED_AFTER_S if self.turn_is_open else None)
                self._on_event(output)
            elif self._on_frame:
                self._on_frame(output)

    def _watch_for_gap(self, after_s: float | None) -> None:
        if self._gap_timer:
            self._gap_timer.cancel()
        self._gap_timer = None if after_s is None else asyncio.get_running_loop().call_later(after_s, self._fill_gap)

    def _fill_gap(self) -> None:
        """The detector's only clock is the audio, so without this a turn cut short by muting would never end."""
        assert self._stream
        left_s = self._heard_at + _MUTED_AFTER_S - time.monotonic()
        if left_s <= 0:
            self._feed(self._stream, encode_chunk(np.zeros(round(STEP_S * self._rate), np.float32), self._encoding))
        self._watch_for_gap(max(left_s, STEP_S))
