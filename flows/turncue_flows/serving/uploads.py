"""Whole files over HTTP."""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, BinaryIO, cast

from fastapi import Request, Response
from starlette.datastructures import UploadFile
from starlette.types import Message

from turncue import TurncueError
from turncue.streaming.recordings import detect_file, parse_playback
from turncue_flows.serving import protocol
from turncue_flows.serving.models import Model

_MEMORY_BYTES = 16 * 2**20


class Uploads:
    def __init__(self) -> None:
        self._running, self._admitted = asyncio.Semaphore(protocol.UPLOADS_AT_ONCE), 0

    async def detect(self, request: Request, model: Model) -> Response:
        options = protocol.FileOptions.model_validate(dict(request.query_params))
        settings: dict[str, Any] = options.model_dump() | {"playback": parse_playback(options.playback)}
        if self._admitted >= protocol.UPLOADS_AT_ONCE + protocol.UPLOADS_WAITING:
            raise protocol.Refusal(503, "full", f"too many files are waiting; try again in {protocol.RETRY_AFTER_S} s")

        def answer(file: BinaryIO) -> str:
            outputs = detect_file(model.detector, file, **settings, max_s=protocol.MAX_UPLOAD_S)
            # One at a time, so that live calls get the interpreter in between.
            events = ", ".join(json.dumps(output.to_dict()) for output in outputs)
            return f'{{"model": {json.dumps(model.name)}, "events": [{events}]}}'

        self._admitted += 1
        try:
            async with _uploaded(request) as file, self._running:
                return Response(await asyncio.to_thread(answer, file), media_type="application/json")
        finally:
            self._admitted -= 1


@asynccontextmanager
async def _uploaded(request: Request) -> AsyncIterator[BinaryIO]:
    """The file of a form, or else the body itself. It is gone when the request ends."""
    too_large, received = (
        protocol.Refusal(413, "size", f"the file is larger than {protocol.MAX_UPLOAD_BYTES // 2**20} MB"),
        0,
    )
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
    with tempfile.SpooledTemporaryFile(_MEMORY_BYTES) as file:
        async for part in limited.stream():
            file.write(part)
        file.seek(0)
        yield cast(BinaryIO, file)
