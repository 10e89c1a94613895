"""A replica's spoken conversations with a tape model."""

import asyncio
import logging
import queue
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

import soxr
from fastapi import WebSocket
from pydantic import ValidationError

from turncue import TurncueError
from turncue.audio.pcm import decode_chunk, encode_chunk
from turncue.audio.resample import resampler_for
from turncue.core.clock import SAMPLE_RATE, Samples
from turncue_flows.serving.replica import protocol
from turncue_flows.serving.replica.models import Ask, fetch_bundle
from turncue_flows.serving.replica.sockets import Session, Sockets
from turncue_flows.serving.settings import ServerSettings

if TYPE_CHECKING:
    from turncue.tape.runtime.policy import TapeModel

log = logging.getLogger("ray.serve")
_ANSWER_WITHIN_S = 2


def _load_tape_model(folder: str, settings: ServerSettings) -> "TapeModel":
    """With its STT and TTS models, so that the first caller does not wait for them."""
    from turncue.tape.runtime.conversation import Conversation
    from turncue.tape.runtime.policy import TapeModel

    model = TapeModel(folder, settings.device)
    Conversation.of(model, model.manifest.speech, log.debug)
    return model


class Conversations:
    def __init__(self, sockets: Sockets, ask: Ask, settings: ServerSettings) -> None:
        self._sockets, self._ask, self._settings = sockets, ask, settings
        self._name, self._open, self._loading = "", 0, asyncio.Lock()
        # Each holds a thread for as long as it lasts, and the loop's own few are for loads and uploads.
        self._threads = ThreadPoolExecutor(settings.max_conversations, thread_name_prefix="conversation")

    async def refresh(self) -> None:
        """A conversation keeps the model that it began with."""
        async with self._loading:
            asked = self._ask("tape_model")
            if (name := await (asyncio.wait_for(asked, _ANSWER_WITHIN_S) if self._name else asked)) != self._name:
                files = await fetch_bundle(self._ask, name)
                self._model = await asyncio.to_thread(_load_tape_model, files.name, self._settings)
                self._name, self._files = name, files

    async def serve(self, socket: WebSocket) -> None:
        await self._sockets.admit(socket, self._has_room)
        if not self._settings.tape:
            raise TurncueError("this server has no tape model; start it with --tape")
        options = protocol.AudioOptions.model_validate(dict(socket.query_params))
        resampler_for(options.sample_rate)
        self._open += 1
        try:
            try:
                await self.refresh()
            except Exception as error:
                log.warning("conversations go on with %s: %r", self._name, error)
            conversation = _Conversation(self._name, options, self._settings.idle_s)
            with self._sockets.holding(conversation):
                await conversation.hold(socket, self._model, self._threads)
        finally:
            self._open -= 1

    async def _has_room(self) -> bool:
        return self._open < self._settings.max_conversations


class _Conversation(Session):
    """It runs on a thread, between two queues."""

    def __init__(self, name: str, options: protocol.AudioOptions, idle_s: float) -> None:
        super().__init__(name, send_within_s=idle_s)
        self._options, self._idle_s, self._loop = options, idle_s, asyncio.get_running_loop()
        self._inbox: queue.SimpleQueue[Samples | None] = queue.SimpleQueue()
        self._partial_sample, self._is_closed = b"", False
        self._received_bytes = self._taken_bytes = 0  # one thread writes each

    async def hold(self, socket: WebSocket, model: "TapeModel", threads: ThreadPoolExecutor) -> None:
        talking = self._loop.run_in_executor(threads, self._talk, model)
        try:
            await self.run(socket)
        finally:
            self._inbox.put(None)
            await talking

    def take(self, message: bytes | str) -> None:
        if self._is_closed:
            return
        try:
            if isinstance(message, str):
                protocol.Close.model_validate_json(message[: protocol.MAX_COMMAND_CHARACTERS])
                self._is_closed = True
                self._inbox.put(None)
                return
            samples, self._partial_sample = decode_chunk(message, self._options.encoding, self._partial_sample)
        except (TurncueError, ValidationError) as error:
            self.say(protocol.error_message(error))
            return
        self._received_bytes += samples.nbytes
        self.backlog_bytes = self._received_bytes - self._taken_bytes
        if len(samples):
            self._inbox.put(samples)

    def _blocks(self) -> Iterator[Samples]:
        resampler = soxr.ResampleStream(self._options.sample_rate, SAMPLE_RATE, 1, quality="LQ")
        while (samples := self._inbox.get(timeout=self._idle_s)) is not None:
            self._taken_bytes += samples.nbytes
            yield resampler.resample_chunk(samples)

    def _talk(self, model: "TapeModel") -> None:
        from turncue.tape.runtime.conversation import Conversation

        on_loop: Callable[..., object] = self._loop.call_soon_threadsafe
        say, end = partial(on_loop, self.say), partial(on_loop, self.end)
        resampler = soxr.ResampleStream(SAMPLE_RATE, self._options.sample_rate, 1, quality="LQ")
        try:
            conversation = Conversation.of(model, model.manifest.speech, say, seed=random.getrandbits(32))
            for _, sound in conversation.hold(self._blocks()):
                if self.is_ending:
                    return
                say(encode_chunk(resampler.resample_chunk(sound), self._options.encoding))
            end(protocol.DONE)
        except queue.Empty:
            end(protocol.CLIENT_FAULT, f"nothing was sent for {self._idle_s:g} s")
        except Exception as error:
            log.exception("a conversation failed")
            end(protocol.SERVER_FAULT, str(error) if isinstance(error, TurncueError) else "the model failed")
