"""Whole files over HTTP."""

import asyncio
import json
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import BinaryIO, cast

from fastapi import HTTPException, Request, Response
from pydantic import Field, NonNegativeInt
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from turncue import TurncueError
from turncue.audio.decoder_process import DecoderProcess
from turncue.audio.user_audio import ReadOptions, UserAudio
from turncue.bundle.policy import Eagerness, Expect
from turncue.core.config import Config
from turncue.streaming.recordings import Piece, detect_pieces, parse_playback, pieces_of
from turncue_flows.serving.replica import protocol
from turncue_flows.serving.replica.models import Model

MAX_UPLOAD_BYTES, MAX_UPLOAD_S = 1024 * 2**20, 12 * 3600
UPLOADS_AT_ONCE, UPLOADS_WAITING = 2, 14
STALL_S, MIN_BYTES_PER_S = 20, 4000
_READ_AHEAD_S = 600  # of audio. The model cannot be stopped in the middle of a backlog
_CLIENT_LEFT = 499  # as nginx logs it


class FileOptions(Config):
    eagerness: Eagerness = "medium"
    expect: Expect | None = None
    frames: bool = False
    playback: str = ""
    channel: NonNegativeInt | None = None
    user_channel: int | None = Field(None, ge=0, le=1)
    name: str | None = Field(None, description="The file's name, whose suffix tells the format of headerless audio.")


class Uploads:
    def __init__(self) -> None:
        self._admitted = 0
        self._running = asyncio.Semaphore(UPLOADS_AT_ONCE)
        self._idle_decoders: list[DecoderProcess] = []

    async def detect(self, request: Request, model: Model) -> Response:
        job = _Job(model, FileOptions.model_validate(dict(request.query_params)))
        if self._admitted >= UPLOADS_AT_ONCE + UPLOADS_WAITING:
            raise protocol.Refusal(503, "full", f"too many files are waiting; try again in {protocol.RETRY_AFTER_S} s")
        self._admitted += 1
        try:
            async with _uploaded(request) as (file, name):
                answering = asyncio.create_task(self._answer(job, file, name))
                leaving = asyncio.create_task(_client_leaves(request))
                try:
                    await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
                finally:  # Ray Serve may also tell that a client has left by cancelling this
                    leaving.cancel()
                    answering.cancel()
                    await asyncio.wait([answering])
                if answering.cancelled():
                    raise ClientDisconnect
                return Response(answering.result(), media_type="application/json")
        except ClientDisconnect:
            return Response(status_code=_CLIENT_LEFT)
        except OSError as error:
            raise protocol.Refusal(503, "full", f"the server cannot take the file: {error.strerror}") from None
        finally:
            self._admitted -= 1

    async def _answer(self, job: "_Job", file: BinaryIO, name: str | None) -> str:
        async with self._running:
            decoder = self._idle_decoders.pop() if self._idle_decoders else DecoderProcess()
            work = asyncio.create_task(asyncio.to_thread(job.run, decoder, file, name))
            try:
                await asyncio.wait([work])
            except asyncio.CancelledError:
                job.abandoned.set()
                decoder.kill()
                await asyncio.gather(work, return_exceptions=True)  # its place is free only once its thread has ended
                decoder.close()
                raise
            self._idle_decoders.append(decoder)
            return work.result()


class _Job:
    """One file's detection, in a thread. Its native decoder runs in another process."""

    def __init__(self, model: Model, options: FileOptions) -> None:
        self._model, self._options, self._playback = model, options, parse_playback(options.playback)
        self.abandoned = threading.Event()

    def run(self, decoder: DecoderProcess, file: BinaryIO, name: str | None) -> str:
        options, warnings = self._options, list[str]()
        reading = ReadOptions(
            channel=options.channel, user_channel=options.user_channel, name=options.name or name, max_s=MAX_UPLOAD_S
        )
        audio = decoder.read(file, reading, warnings.append)
        outputs = detect_pieces(
            self._model.detector,
            audio.rate,
            self._pieces(audio),
            eagerness=options.eagerness,
            expect=options.expect,
            frames=options.frames,
            read_ahead=_READ_AHEAD_S * min(audio.rate, 48_000),
        )
        # One at a time, so that live calls get the interpreter in between.
        events = ", ".join(json.dumps(output.to_dict()) for output in outputs)
        notes = f', "warnings": {json.dumps(warnings)}' if warnings else ""
        return f'{{"model": {json.dumps(self._model.name)}, "events": [{events}]{notes}}}'

    def _pieces(self, audio: UserAudio) -> Iterator[Piece]:
        try:
            for piece in pieces_of(audio, self._playback):
                if self.abandoned.is_set():
                    raise ClientDisconnect
                yield piece
        except TurncueError as error:
            # Not as a TurncueError, after which the backlog would be run for events that nobody gets.
            raise HTTPException(400, str(error)) from None


async def _client_leaves(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _limited(request: Request) -> Request:
    """The same request, refused as soon as its body is too large or too slow."""
    too_large = protocol.Refusal(413, "size", f"the file is larger than {MAX_UPLOAD_BYTES // 2**20} MB")
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise too_large
    received, started = 0, time.monotonic()

    async def receive() -> Message:
        nonlocal received
        behind_s = max(0, time.monotonic() - started - received / MIN_BYTES_PER_S)
        try:
            async with asyncio.timeout(STALL_S - behind_s):
                message = await request.receive()
        except TimeoutError:
            cause = f"the upload stalled for {STALL_S} s, or came at under {MIN_BYTES_PER_S} bytes a second"
            raise protocol.Refusal(408, "slow", cause) from None
        if (received := received + len(message.get("body", b""))) > MAX_UPLOAD_BYTES:
            raise too_large
        return message

    return Request(request.scope, receive)


@asynccontextmanager
async def _uploaded(request: Request) -> AsyncIterator[tuple[BinaryIO, str | None]]:
    """The file of a form with its name, or else the body itself. It is gone when the request ends."""
    limited = _limited(request)
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        async with limited.form(max_files=1) as form:
            upload = next((value for value in form.values() if isinstance(value, UploadFile)), None)
            if upload is None:
                raise TurncueError("the form holds no file")
            cast(tempfile.SpooledTemporaryFile[bytes], upload.file).rollover()
            upload.file.flush()
            yield upload.file, upload.filename
        return
    with tempfile.TemporaryFile() as file:
        async for part in limited.stream():
            file.write(part)
        file.flush()
        yield cast(BinaryIO, file), None
