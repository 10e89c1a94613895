"""The server's routes."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO, cast
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import Message

from turncue import Detector, Event, Frame, Stream, TurncueError
from turncue.errors import describe
from turncue.streaming.recordings import detect_file, parse_playback
from turncue_flows.serving import protocol
from turncue_flows.serving.batcher import Batcher
from turncue_flows.serving.metrics import Metrics

_POLICY_VIOLATION = 1008
_UPLOAD_MEMORY_BYTES = 16 * 2**20


class Service:
    def __init__(self, detector: Detector, model: str) -> None:
        self._detector, self._model = detector, model
        self._metrics = Metrics(detector, model)
        self._batcher = Batcher(detector, self._metrics.observe_step)
        self._uploads = asyncio.Semaphore(protocol.UPLOADS_AT_ONCE)
        self._commands: TypeAdapter[protocol.Command] = TypeAdapter(protocol.Command)

    async def health(self) -> dict[str, str]:
        return {"status": "ok", "model": self._model}

    async def metrics(self) -> Response:
        return Response(self._metrics.render(), media_type=CONTENT_TYPE_LATEST)

    async def stream(self, socket: WebSocket) -> None:
        await socket.accept()
        with suppress(WebSocketDisconnect):
            try:
                self._admit(socket)
                stream = self._detector.stream(
                    **protocol.StreamOptions.model_validate(dict(socket.query_params)).model_dump()
                )
            except (TurncueError, ValidationError, HTTPException) as error:
                await socket.send_json(self._mistake(error))
                await socket.close(_POLICY_VIOLATION)
                return
            try:
                await socket.send_json({"type": "ready", "model": self._model})
                await self._converse(socket, stream)
            finally:
                stream.abandon()

    async def detect(self, request: Request) -> Response:
        try:
            self._admit(request)
            options = protocol.FileOptions.model_validate(dict(request.query_params))
            settings: dict[str, Any] = options.model_dump() | {"playback": parse_playback(options.playback)}
            async with _uploaded(request) as file, self._uploads:
                outputs = await asyncio.to_thread(list, detect_file(self._detector, file, **settings))
        except (TurncueError, ValidationError, HTTPException) as error:
            return JSONResponse(self._mistake(error), error.status_code if isinstance(error, HTTPException) else 400)
        return JSONResponse({"model": self._model, "events": [self._outgoing(output) for output in outputs]})

    async def _converse(self, socket: WebSocket, stream: Stream) -> None:
        """One message is finished before the next is read, which keeps audio and playback changes in order."""
        while (message := await socket.receive())["type"] != "websocket.disconnect":
            try:
                if message.get("bytes") is not None:
                    stream.feed(message["bytes"])
                elif isinstance(command := self._commands.validate_json(message["text"]), protocol.Playback):
                    stream.playback = command.active
                else:
                    for output in stream.close():
                        await socket.send_json(self._outgoing(output))
                    await socket.close()
                    return
            except (TurncueError, ValidationError) as error:
                await socket.send_json(self._mistake(error))
            async for output in self._batcher.drain(stream):
                await socket.send_json(self._outgoing(output))

    def _admit(self, connection: HTTPConnection) -> None:
        # Any web page that the operator has open can reach a loopback port.
        origin = connection.headers.get("origin")
        if origin is not None and urlsplit(origin).netloc != connection.headers.get("host"):
            raise HTTPException(403, f"pages from {origin} may not use this server")
        if self._detector.open_streams >= protocol.MAX_STREAMS:
            raise HTTPException(503, f"the server is full, at {protocol.MAX_STREAMS} streams")

    def _outgoing(self, output: Event | Frame) -> dict[str, Any]:
        self._metrics.observe_output(output)
        return output.to_dict()

    def _mistake(self, error: Exception) -> dict[str, str]:
        self._metrics.client_errors.inc()
        message = describe(error) if isinstance(error, ValidationError) else getattr(error, "detail", str(error))
        return {"type": "error", "message": message}


@asynccontextmanager
async def _uploaded(request: Request) -> AsyncIterator[BinaryIO]:
    """The file of a form, or else the body itself. It is gone when the request ends."""
    too_large, received = HTTPException(413, f"the file is larger than {protocol.MAX_UPLOAD_BYTES // 2**20} MB"), 0
    if int(request.headers.get("content-length", 0)) > protocol.MAX_UPLOAD_BYTES:
        raise too_large

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > protocol.MAX_UPLOAD_BYTES:
            raise too_large
        return message

    limited = Request(request.scope, receive)
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        async with limited.form(max_files=1) as form:
            upload = next((value for value in form.values() if isinstance(value, UploadFile)), None)
            if upload is None:
                raise TurncueError("the form holds no file")
            yield upload.file
        return
    with tempfile.SpooledTemporaryFile(_UPLOAD_MEMORY_BYTES) as file:
        async for part in limited.stream():
            file.write(part)
        file.seek(0)
        yield cast(BinaryIO, file)


def build_app(detector: Detector, model: str) -> FastAPI:
    # FastAPI's documentation pages load scripts from another host.
    service, app = Service(detector, model), FastAPI(title="turncue", docs_url=None, redoc_url=None)
    app.get("/healthz")(service.health)
    app.get("/metrics")(service.metrics)
    app.post("/v1/detect")(service.detect)
    app.websocket("/v1/stream")(service.stream)
    return app
