"""A replica's live streams: their admission, their sockets, and what is left to do when one ends."""

import asyncio
import logging
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from fastapi import WebSocket, WebSocketDisconnect
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from turncue import TurncueError
from turncue_flows.serving import access, protocol
from turncue_flows.serving.batcher import Batcher
from turncue_flows.serving.call import Call, Listener
from turncue_flows.serving.capture import Recorder
from turncue_flows.serving.metrics import Metrics
from turncue_flows.serving.models import Models
from turncue_flows.serving.plan import CallReport
from turncue_flows.serving.settings import ServerSettings

_LAST_WORDS_S = 10
_MAX_UNSTORED_CALLS = 200


async def refuse(socket: WebSocket, error: Exception, metrics: Metrics) -> None:
    reason = error.reason if isinstance(error, protocol.Refusal) else "options"
    metrics.refusals.labels(reason).inc()
    with suppress(WebSocketDisconnect):
        if reason == "full" and os.environ.get("RAY_SERVE_ENABLE_HA_PROXY") == "1":
            # HAProxy tries another replica after a refused handshake, and not after one that was accepted.
            await socket.send_denial_response(JSONResponse(protocol.error_message(error), 503, protocol.HEADERS[503]))
            return
        await socket.accept(access.subprotocol_of(socket))
        await socket.send_json(protocol.error_message(error))
        await socket.close(protocol.TRY_LATER if reason == "full" else protocol.CLIENT_FAULT)


class Streams:
    def __init__(self, models: Models, settings: ServerSettings, metrics: Metrics) -> None:
        self._models, self._settings, self._metrics = models, settings, metrics
        self._batcher = Batcher(metrics, self._failed)
        self._last_heard: dict[Call, float] = {}
        self._storing = ThreadPoolExecutor(1, thread_name_prefix="capture")
        self._unstored: set[Recorder] = set()

    async def serve(self, socket: WebSocket) -> None:
        try:
            call = self._admit(socket)
        except (protocol.Refusal, TurncueError, ValidationError) as error:
            await refuse(socket, error, self._metrics)
            return
        tasks: list[asyncio.Task[None]] = []
        try:
            await socket.accept(access.subprotocol_of(socket))
            tasks += [asyncio.create_task(work(socket, call)) for work in (self._read, self._write, self._watch)]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._end(call, protocol.DONE)
            for task in tasks:
                task.cancel()

    def _admit(self, socket: WebSocket) -> Call:
        access.check_access(socket, settings := self._settings)
        if len(self._last_heard) >= settings.max_streams:
            raise protocol.Refusal(503, "full", f"the server is full; try again in {protocol.RETRY_AFTER_S} s")
        options, casting = protocol.StreamOptions.model_validate(dict(socket.query_params)), self._models.cast()
        call = Call(casting, options, self._metrics, self._ended)
        model, capture = call.answering.model.name, settings.capture
        if capture and options.capture and random.random() < capture.share:
            call.recorder = Recorder(capture, options.sample_rate, model)
        self._last_heard[call] = time.monotonic()
        self._metrics.open_streams.labels(model).inc()
        return call

    async def _read(self, socket: WebSocket, call: Call) -> None:
        """Never waits for the model: Ray queues without limit what is not read, so the limits must be kept here."""
        allowance, before = float(protocol.MESSAGE_BURST), time.monotonic()
        while (message := await socket.receive())["type"] != "websocket.disconnect":
            now = time.monotonic()
            allowance = min(protocol.MESSAGE_BURST, allowance + (now - before) * protocol.MESSAGES_PER_S) - 1
            before = now
            if call in self._last_heard:
                self._last_heard[call] = now
            if allowance < 0:
                call.end(
                    protocol.CLIENT_FAULT, f"more than {protocol.MESSAGES_PER_S} messages a second; send longer ones"
                )
            elif call.backlog_bytes > protocol.MAX_BACKLOG_BYTES:
                call.end(protocol.CLIENT_FAULT, "audio comes far faster than real time; send a file to /v1/detect")
            call.take(message["text"] if message.get("bytes") is None else message["bytes"])
            self._batcher.wake(call)

    async def _write(self, socket: WebSocket, call: Call) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            while isinstance(message := await call.outbox.get(), dict):
                await socket.send_json(message)
            await socket.close(message)

    async def _watch(self, _: WebSocket, call: Call) -> None:
        """Ends an idle call, and gives up on a client that will not read its last messages."""
        while (heard := self._last_heard.get(call)) is not None:
            if (left_s := heard + self._settings.idle_s - time.monotonic()) <= 0 and not call.is_busy:
                self._end(call, protocol.CLIENT_FAULT, f"nothing was sent for {self._settings.idle_s:g} s")
            await asyncio.sleep(min(max(left_s, 0.1), _LAST_WORDS_S))
        await asyncio.sleep(_LAST_WORDS_S)

    def _end(self, call: Call, code: int, reason: str | None = None) -> None:
        call.end(code, reason)
        self._batcher.wake(call)

    def _failed(self, listener: Listener) -> None:
        """Told at once, since a shadow's call may go on for hours."""
        listener.call.fail(listener)
        if listener.call.trial:
            self._models.report(CallReport(listener.call.trial, listener.role, {}, failed=True))

    def _ended(self, call: Call) -> None:
        del self._last_heard[call]
        self._metrics.open_streams.labels(call.answering.model.name).dec()
        for listener in call.listeners:
            if call.trial and not listener.failed:
                self._models.report(CallReport(call.trial, listener.role, listener.signs.values(), failed=False))
        if call.recorder and len(self._unstored) >= _MAX_UNSTORED_CALLS:
            self._metrics.capture_failures.inc()
        elif call.recorder:
            self._unstored.add(call.recorder)
            self._storing.submit(self._store, call.recorder)

    def _store(self, recorder: Recorder) -> None:
        try:
            recorder.store()
        except Exception as error:
            logging.getLogger("ray.serve").warning("a call was not captured: %s", error)
            self._metrics.capture_failures.inc()
        self._unstored.discard(recorder)
