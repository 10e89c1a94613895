"""A replica's spoken conversations with a tape model."""

import asyncio
import logging
import queue
import random
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import soxr
from fastapi import WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from turncue import TurncueError
from turncue.audio.pcm import decode_chunk, encode_chunk
from turncue.audio.resample import resampler_for
from turncue.clock import SAMPLE_RATE, Samples
from turncue_flows.serving import access, protocol
from turncue_flows.serving.metrics import Metrics
from turncue_flows.serving.models import Ask, fetched
from turncue_flows.serving.settings import ServerSettings
from turncue_flows.serving.streams import refuse

if TYPE_CHECKING:
    from turncue.tape.cognition import TapeModel

log = logging.getLogger("ray.serve")
_ANSWER_WITHIN_S = 2


def _loaded(folder: str, settings: ServerSettings) -> "TapeModel":
    """With its recogniser and its voice, so that the first caller does not wait for them."""
    from turncue.tape.cognition import TapeModel
    from turncue.tape.conversation import Conversation

    model = TapeModel(folder, settings.device)
    Conversation.of(model, model.manifest.speech, log.debug)
    return model


class Conversations:
    def __init__(self, ask: Ask, settings: ServerSettings, metrics: Metrics) -> None:
        self._ask, self._settings, self._metrics = ask, settings, metrics
        self._name, self._open, self._loading = "", 0, asyncio.Lock()

    async def refresh(self) -> None:
        """A conversation keeps the model that it began with."""
        async with self._loading:
            asked = self._ask("tape_model")
            if (name := await (asyncio.wait_for(asked, _ANSWER_WITHIN_S) if self._name else asked)) != self._name:
                files = await fetched(self._ask, name)
                self._model = await asyncio.to_thread(_loaded, files.name, self._settings)
                self._name, self._files = name, files

    async def serve(self, socket: WebSocket) -> None:
        try:
            options = self._admit(socket)
        except (protocol.Refusal, TurncueError, ValidationError) as error:
            await refuse(socket, error, self._metrics)
            return
        self._open += 1
        try:
            try:
                await self.refresh()
            except Exception as error:
                log.warning("conversations go on with %s: %r", self._name, error)
            await socket.accept(access.subprotocol_of(socket))
            await _Exchange(socket, options, self._settings.idle_s).run(self._name, self._model)
        finally:
            self._open -= 1

    def _admit(self, socket: WebSocket) -> protocol.AudioOptions:
        access.check_access(socket, self._settings)
        if not self._settings.tape:
            raise TurncueError("this server has no tape model; start it with --tape")
        if self._open >= self._settings.max_conversations:
            raise protocol.Refusal(503, "full", f"the server is full; try again in {protocol.RETRY_AFTER_S} s")
        options = protocol.AudioOptions.model_validate(dict(socket.query_params))
        resampler_for(options.sample_rate)
        return options


class _Exchange:
    """One conversation. It runs on a thread, between two queues, so that the socket is always read."""

    def __init__(self, socket: WebSocket, options: protocol.AudioOptions, idle_s: float) -> None:
        self._socket, self._options, self._idle_s, self._loop = socket, options, idle_s, asyncio.get_running_loop()
        self._inbox: queue.SimpleQueue[Samples | None] = queue.SimpleQueue()
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()  # audio, a message, or the code to close with
        self._received = self._taken = 0  # bytes of samples
        self._is_over = False

    async def run(self, name: str, model: "TapeModel") -> None:
        self._outbox.put_nowait({"type": "ready", "model": name})
        tasks = [asyncio.create_task(work) for work in (self._read(), self._write())]
        talking = asyncio.create_task(asyncio.to_thread(self._talk, model))
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._is_over = True
            self._inbox.put(None)
            for task in tasks:
                task.cancel()
            await talking

    async def _read(self) -> None:
        partial, is_closed = b"", False
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            try:
                if is_closed:
                    continue
                if (audio := message.get("bytes")) is None:
                    is_closed = bool(
                        protocol.Close.model_validate_json(message["text"][: protocol.MAX_COMMAND_CHARACTERS])
                    )
                    self._inbox.put(None)
                    continue
                samples, partial = decode_chunk(audio, self._options.encoding, partial)
            except (TurncueError, ValidationError) as error:
                self._outbox.put_nowait(protocol.error_message(error))
            else:
                self._received += samples.nbytes
                if len(samples):
                    self._inbox.put(samples)
            is_ahead = (
                self._received - self._taken > protocol.MAX_BACKLOG_BYTES
                or self._inbox.qsize() > protocol.MESSAGE_BURST
            )
            if is_ahead or self._outbox.qsize() > protocol.MAX_UNREAD:
                self._fail(protocol.CLIENT_FAULT, "audio must be sent, and replies read, in about real time")
                is_closed = self._is_over = True

    async def _write(self) -> None:
        with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
            while not isinstance(message := await self._outbox.get(), int):
                send = self._socket.send_bytes if isinstance(message, bytes) else self._socket.send_json
                await asyncio.wait_for(send(message), self._idle_s)
            await self._socket.close(message)

    def _send(self, message: Any) -> None:
        self._loop.call_soon_threadsafe(self._outbox.put_nowait, message)

    def _fail(self, code: int, reason: str) -> None:
        self._send(protocol.error_message(reason))
        self._send(code)

    def _blocks(self) -> Iterator[Samples]:
        resampler = soxr.ResampleStream(self._options.sample_rate, SAMPLE_RATE, 1, quality="LQ")
        while (samples := self._inbox.get(timeout=self._idle_s)) is not None:
            self._taken += samples.nbytes
            yield resampler.resample_chunk(samples)

    def _talk(self, model: "TapeModel") -> None:
        from turncue.tape.conversation import Conversation

        resampler = soxr.ResampleStream(SAMPLE_RATE, self._options.sample_rate, 1, quality="LQ")
        try:
            conversation = Conversation.of(model, model.manifest.speech, self._send, seed=random.getrandbits(32))
            for _, sound in conversation.hold(self._blocks()):
                if self._is_over:
                    return
                self._send(encode_chunk(resampler.resample_chunk(sound), self._options.encoding))
            self._send(protocol.DONE)
        except queue.Empty:
            self._fail(protocol.CLIENT_FAULT, f"nothing was sent for {self._idle_s:g} s")
        except Exception as error:
            log.exception("a conversation failed")
            self._fail(protocol.SERVER_FAULT, str(error) if isinstance(error, TurncueError) else "the model failed")
