"""A stream that never blocks the event loop, and that outlives the loss of its server."""

import asyncio
import json
import logging
import random
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Literal, Self, Unpack

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import WebSocketException

from turncue.audio.pcm import Chunk, Encoding, decode_chunk, to_int16
from turncue.core.clock import SAMPLE_RATE
from turncue.core.errors import TurncueError
from turncue.core.ids import given_ids
from turncue.streaming.aio.connection import Busy, Server
from turncue.streaming.aio.local import LocalSession
from turncue.streaming.aio.replay import Outputs, ReplayBuffer, Step
from turncue.streaming.controls import Changes, Settings, StreamControls
from turncue.streaming.detector import Detector, bundled_detector
from turncue.streaming.events import Event, Frame, from_dict
from turncue.streaming.stream import check_options

log = logging.getLogger("turncue")
_MARK_EVERY_STEPS = 25
_MAX_UNANSWERED_STEPS = 500  # keeps a long recording within the server's limit on a backlog
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.05, 2


class AsyncStream(StreamControls):
    """Either `await push(chunk)` for each chunk's events, or `feed` it from one task and `async for` in another.

    `source` is a model, a server, or None for the bundled model. A server that stays away for `patience_s` raises a
    TurncueError or, with `fall_back`, leaves the rest of the stream to the bundled model. Without `capture`, a server
    that keeps calls does not keep this one; `call_id` and `caller_id` are what it keeps the call under.
    `frames="awake"` may leave out the steps that the network sleeps through.
    """

    __slots__ = (
        *("_source", "_encoding", "_frames", "_patience_s", "_fall_back", "_capture", "_ids"),
        *("_buffer", "_partial_sample", "_awaited", "_outputs", "_changed", "_is_closed", "_running", "_idle_session"),
    )

    def __init__(
        self,
        source: Detector | Server | None = None,
        sample_rate: int = SAMPLE_RATE,
        *,
        encoding: Encoding = "pcm16",
        offset: float = 0.0,
        frames: bool | Literal["awake"] = False,
        patience_s: float = 30,
        fall_back: bool = False,
        capture: bool = True,
        call_id: str | None = None,
        caller_id: str | None = None,
        **settings: Unpack[Changes],
    ) -> None:
        check_options(sample_rate, encoding, offset)
        super().__init__(int(sample_rate))
        self._source, self._encoding, self._frames = source, encoding, frames
        self._patience_s, self._fall_back, self._capture = patience_s, fall_back, capture
        self._ids = given_ids(call_id, caller_id)
        self._buffer, self._partial_sample = ReplayBuffer(self.sample_rate, offset, Settings().changed(settings)), b""
        self._awaited, self._outputs = 0, deque[Event | Frame]()
        self._changed, self._is_closed = asyncio.Event(), False
        self._running: asyncio.Task[None] | None = None
        self._idle_session: LocalSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.abandon()

    @property
    def call_id(self) -> str | None:
        """If none was given, the server's own once it has answered."""
        return self._ids.get("call_id")

    @property
    def seconds(self) -> float:
        """The stream's clock at the last sample fed."""
        return self._buffer.time_of(self._buffer.fed) + len(self._buffer.rest) / self.sample_rate

    @property
    def decided_seconds(self) -> float:
        """How far the detector is known to have got."""
        return self._buffer.decided_seconds

    @property
    def settings(self) -> Settings:
        return self._buffer.settings

    def update(self, **changes: Unpack[Changes]) -> None:
        """Applies to the audio that is fed after it."""
        self._buffer.update(changes)

    def feed(self, chunk: Chunk) -> None:
        if self._is_closed:
            raise TurncueError("this stream is closed")
        if self._start().done():
            self._start().result()
        samples, self._partial_sample = decode_chunk(chunk, self._encoding, self._partial_sample)
        fed = self._buffer.fed
        self._buffer.add(samples, self.playback)
        if self._buffer.fed > fed and not self._slept_through_newest():
            self._tell()

    async def push(self, chunk: Chunk) -> Outputs:
        self.feed(chunk)
        self._awaited = self._buffer.fed
        if self._buffer.decided < self._awaited:
            self._tell()
        while self._buffer.decided < self._awaited and await self._news():
            pass
        return self._taken()

    async def close(self) -> Outputs:
        """Ends any open turn, and returns the events that nobody has taken."""
        self._is_closed = True
        self._tell()
        while self._running and await self._news():
            pass
        return self._taken()

    def abandon(self) -> None:
        self._is_closed, self._idle_session = True, None
        if self._running:
            self._running.cancel()

    async def __aiter__(self) -> AsyncIterator[Event | Frame]:
        while self._outputs or await self._news():
            while self._outputs:
                yield self._outputs.popleft()

    def _start(self) -> asyncio.Task[None]:
        if self._running is None:
            self._running = asyncio.create_task(self._run())
            self._running.add_done_callback(lambda _: self._tell())
        return self._running

    def _tell(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _news(self) -> bool:
        """Waits for anything to change. False once nothing more can."""
        if (running := self._start()).done():
            return not running.cancelled() and bool(running.result())
        await self._changed.wait()
        return True

    def _taken(self) -> Outputs:
        outputs, self._outputs = list(self._outputs), deque()
        return outputs

    def _begin_session(self) -> tuple[int, dict[str, Any]]:
        """Its first step, and its options."""
        first = self._buffer.begin_session()
        self._tell()
        options = {"sample_rate": self.sample_rate, "frames": bool(self._frames), "offset": self._buffer.time_of(first)}
        return first, options | self._buffer.first_settings.as_options()

    def _heard(self, outputs: Outputs, step: int | None = None) -> None:
        self._outputs.extend(self._buffer.merge(outputs, step))
        self._tell()

    def _last_step(self) -> Step:
        return self._buffer.last_step(self.playback)

    async def _run(self) -> None:
        source = self._source
        if isinstance(source, Server):
            try:
                return await self._run_remotely(source)
            except TurncueError as error:
                if not self._fall_back:
                    raise
                log.warning("this call goes on with the bundled model: %s", error)
        return await self._run_locally(
            source if isinstance(source, Detector) else await asyncio.to_thread(bundled_detector)
        )

    async def _run_locally(self, detector: Detector) -> None:
        session = LocalSession(detector, *self._begin_session())
        while session.decided < self._buffer.fed or not self._is_closed:
            if session.decided < self._buffer.fed:
                self._idle_session, steps = None, self._buffer.steps(session.fed, session.fed + _MARK_EVERY_STEPS)
                self._heard(await asyncio.to_thread(session.run, steps), session.decided)
            else:
                self._idle_session = session
                await self._changed.wait()
        self._idle_session = None
        self._heard(session.close(self._last_step()), session.decided)

    def _slept_through_newest(self) -> bool:
        """Waking a task and a thread would cost far more than a step that needs no network."""
        session = self._idle_session
        if session is None or not session.decided == session.fed == self._buffer.fed - 1:
            return False
        outputs = session.doze(*self._buffer.steps(session.fed, session.fed + 1))
        if self._frames == "awake":
            outputs = [output for output in outputs if isinstance(output, Event)]
        self._outputs.extend(self._buffer.merge(outputs, session.decided))
        return session.decided == session.fed and not outputs

    async def _run_remotely(self, server: Server) -> None:
        delay_s, away_since = _FIRST_RETRY_S, time.monotonic()
        while True:
            decided, connected_at = self._buffer.decided, None
            sent, options = self._begin_session()
            try:
                async with asyncio.timeout(max(0.5, away_since + self._patience_s - time.monotonic())) as patience:
                    async with server.connected(options | {"capture": self._capture} | self._ids) as (socket, call_id):
                        self._ids |= given_ids(call_id, None)  # so that the next connection is of the same call
                        patience.reschedule(None)
                        connected_at = time.monotonic()
                        return await self._converse(socket, sent)
            except (OSError, WebSocketException) as error:
                has_lasted = connected_at and time.monotonic() - connected_at > self._patience_s
                if self._buffer.decided > decided or has_lasted:
                    delay_s, away_since = _FIRST_RETRY_S, time.monotonic()
                wait_s = error.retry_after_s if isinstance(error, Busy) else delay_s * random.uniform(0.5, 1)
                if time.monotonic() + wait_s > away_since + self._patience_s:
                    raise TurncueError(f"{server.url}: {str(error) or 'no answer'}") from None
            await asyncio.sleep(wait_s)
            delay_s = min(2 * delay_s, _LONGEST_RETRY_S)

    async def _converse(self, socket: ClientConnection, sent: int) -> None:
        sending, last_error = asyncio.create_task(self._send(socket, sent)), "the server closed the stream"
        try:
            async for text in socket:
                match message := json.loads(text):
                    case {"type": "mark", "id": step}:
                        self._heard([], step)
                    case {"type": "error", "message": last_error}:
                        log.warning("the server says: %s", last_error)
                    case _:
                        self._heard([from_dict(message)])
            if not (sending.done() and sending.result()):
                raise ConnectionError(last_error)
        finally:
            sending.cancel()

    async def _send(self, socket: ClientConnection, sent: int) -> bool:
        """Whether it got as far as `close`."""
        marked, playback, replayed = sent, False, self._buffer.fed

        async def send(step: Step) -> None:
            nonlocal playback
            if step.playback != playback:
                await socket.send(json.dumps({"type": "playback", "active": (playback := step.playback)}))
            if step.changes:
                await socket.send(json.dumps({"type": "update", **step.changes}))
            await socket.send(to_int16(step.samples).tobytes())

        with suppress(WebSocketException):
            while True:
                is_due = sent >= marked + _MARK_EVERY_STEPS or (sent > marked and sent in (self._awaited, replayed))
                if is_due or (self._is_closed and marked < sent == self._buffer.fed):
                    await socket.send(json.dumps({"type": "mark", "id": (marked := sent)}))
                elif sent < min(self._buffer.fed, self._buffer.decided + _MAX_UNANSWERED_STEPS):
                    sent += 1
                    await send(*self._buffer.steps(sent - 1, sent))
                elif self._is_closed and sent == self._buffer.fed:
                    await send(self._last_step())
                    await socket.send('{"type": "close"}')
                    return True
                else:
                    await self._changed.wait()
        return False
