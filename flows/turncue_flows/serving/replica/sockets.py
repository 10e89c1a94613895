"""What every WebSocket route shares: admission, limits, and the tasks that read and write."""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect
from fastapi.responses import JSONResponse

from turncue_flows.serving.replica import access, protocol, shortcut
from turncue_flows.serving.replica.metrics import Metrics
from turncue_flows.serving.settings import ServerSettings

_CLOSE_WITHIN_S = 5
_STOPPING = "the server is stopping; connect again"

Message = dict[str, Any] | bytes


class Sockets:
    """All of a replica's, on any route."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._is_stopping = settings, False
        self._sessions: set[Session] = set()

    async def admit(self, socket: WebSocket, has_room: Callable[[], Awaitable[bool]]) -> None:
        access.check_access(socket, self._settings)
        if not await has_room() or self._is_stopping:
            state = "stopping" if self._is_stopping else "full"
            raise protocol.Refusal(503, state, f"the server is {state}; try again in {protocol.RETRY_AFTER_S} s")

    @contextmanager
    def holding(self, session: "Session") -> Iterator[None]:
        self._sessions.add(session)
        if self._is_stopping:
            session.end(protocol.RESTARTING, _STOPPING)
        try:
            yield
        finally:
            self._sessions.remove(session)

    async def close_all(self) -> None:
        """Returns once the close frames are sent, but waits little for a client that does not read."""
        self._is_stopping, deadline = True, time.monotonic() + _CLOSE_WITHIN_S
        for session in self._sessions:
            session.end(protocol.RESTARTING, _STOPPING)
        while self._sessions and time.monotonic() < deadline:
            await asyncio.sleep(0.02)


async def refuse(socket: WebSocket, error: Exception, metrics: Metrics) -> None:
    reason = error.reason if isinstance(error, protocol.Refusal) else "options"
    metrics.refusals.labels(reason).inc()
    will_pass = reason in ("full", "stopping")
    with suppress(WebSocketDisconnect):
        if will_pass and os.environ.get("RAY_SERVE_ENABLE_HA_PROXY") == "1":
            # HAProxy tries another replica after a refused handshake, and not after one that was accepted.
            await socket.send_denial_response(JSONResponse(protocol.error_message(error), 503, protocol.HEADERS[503]))
            return
        await socket.accept(access.subprotocol_of(socket))
        await socket.send_json(protocol.error_message(error))
        await socket.close(protocol.TRY_LATER if will_pass else protocol.CLIENT_FAULT)


class Session(ABC):
    """One admitted socket. Ray queues without limit what is not read, so it is always read, and the limits are here."""

    def __init__(self, model: str, send_within_s: float | None = None, **greeting: str) -> None:
        self.backlog_bytes, self.is_ending, self._send_within_s = 0, False, send_within_s
        self._outbox: asyncio.Queue[Message | int] = asyncio.Queue()  # a number closes the socket with that code
        self._allowance, self._heard_at = float(protocol.MESSAGE_BURST), time.monotonic()
        self.say({"type": "ready", "model": model, **greeting})

    @abstractmethod
    def take(self, message: bytes | str) -> None:
        """Must not wait for the model."""

    def say(self, message: Message) -> None:
        self._outbox.put_nowait(message)
        if self._outbox.qsize() > protocol.MAX_UNREAD:
            self.end(protocol.CLIENT_FAULT, f"{protocol.MAX_UNREAD:,} messages from the server are unread")

    def end(self, code: int, reason: str | None = None) -> None:
        if not self.is_ending:
            self.is_ending = True
            if reason:
                self.say(protocol.error_message(reason))
            self._outbox.put_nowait(code)

    async def run(self, socket: WebSocket) -> None:
        tasks: list[asyncio.Task[None]] = []
        try:
            shortcut.divert(socket, self._receive)
            await socket.accept(access.subprotocol_of(socket))
            tasks += map(asyncio.create_task, (self._read(socket), self._write(socket), self._watch()))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.end(protocol.DONE)
            for task in tasks:
                task.cancel()

    async def _read(self, socket: WebSocket) -> None:
        while (message := await socket.receive())["type"] != "websocket.disconnect":
            self._receive(message["text"] if message.get("bytes") is None else message["bytes"])

    def _receive(self, message: bytes | str) -> None:
        self._check_limits()
        if not self.is_ending:
            self.take(message)

    def _check_limits(self) -> None:
        earned = ((now := time.monotonic()) - self._heard_at) * protocol.MESSAGES_PER_S
        self._allowance, self._heard_at = min(protocol.MESSAGE_BURST, self._allowance + earned) - 1, now
        if self._allowance < 0:
            self.end(protocol.CLIENT_FAULT, f"more than {protocol.MESSAGES_PER_S} messages a second; send longer ones")
        elif self.backlog_bytes > protocol.MAX_BACKLOG_BYTES:
            self.end(protocol.CLIENT_FAULT, "audio comes far faster than real time; send a file to /v1/detect")

    async def _write(self, socket: WebSocket) -> None:
        with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
            while not isinstance(message := await self._outbox.get(), int):
                async with asyncio.timeout(self._send_within_s):
                    await (socket.send_bytes(message) if isinstance(message, bytes) else socket.send_json(message))
            await socket.close(message)

    async def _watch(self) -> None:
        """Returns when the socket is to be given up."""
        await asyncio.Future()
