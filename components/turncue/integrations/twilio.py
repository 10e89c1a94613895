"""Twilio Media Streams, over any WebSocket library."""

import asyncio
import base64
import json
import logging
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Unpack

import numpy as np
from twilio.request_validator import RequestValidator

from turncue.audio.pcm import decode_chunk, to_mulaw
from turncue.bundle.policy import Eagerness
from turncue.core.clock import Samples
from turncue.core.errors import TurncueError
from turncue.core.ids import given_ids
from turncue.integrations.call_audio import Source
from turncue.integrations.floor import Floor, Move, News, Report
from turncue.integrations.segments import Segments, Transcribe
from turncue.integrations.transcripts import Transcript
from turncue.integrations.voice import Voice
from turncue.streaming.controls import Changes
from turncue.streaming.events import CLOSERS, Event

SAMPLE_RATE = 8000


@dataclass(frozen=True, slots=True)
class KeyPress:
    digit: str
    time: float  # in seconds of the caller's audio
    type: Literal["key_press"] = "key_press"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class TwilioCall:
    """Make it before accepting the socket: it refuses a handshake that Twilio did not sign.

    `url` is the public wss:// address from your configuration, since a proxy may have rewritten the request's own.
    The words come from `transcribe`, which gets each stretch of speech, or from calls of `transcribed`. For the
    latter, set `transcript_timeout_s`. The ids are by default the stream's parameters `call_id` and `caller_id`, and
    without the first, Twilio's `callSid`.
    """

    def __init__(
        self,
        headers: Mapping[str, str],
        *,
        url: str,
        auth_token: str,
        source: Source = None,
        eagerness: Eagerness = "medium",
        on_audio: Callable[[Samples], None] | None = None,
        transcribe: Transcribe | None = None,
        transcript_timeout_s: float | None = None,
        auto_expect: bool = True,
        call_id: str | None = None,
        caller_id: str | None = None,
    ) -> None:
        if not _is_signed({name.lower(): value for name, value in headers.items()}, url, auth_token):
            raise TurncueError(f"the request does not bear Twilio's signature for {url}")
        if transcript_timeout_s is None:
            transcript_timeout_s = 2 if transcribe else 0
        self.start: dict[str, Any] = {}  # Twilio's own, with callSid and customParameters
        self.digits = ""
        self._inbox: asyncio.Queue[Event | KeyPress | None] = asyncio.Queue()
        self._floor = Floor(
            self._act,
            source,
            eagerness,
            transcript_timeout_s,
            auto_expect=auto_expect,
            tell=self._on_news,
            encoding="mulaw",
        )
        self._ids = given_ids(call_id, caller_id)
        self._segments = Segments(transcribe, self._floor.transcribed) if transcribe else None
        self._on_audio = on_audio
        self._send: Callable[[str], Awaitable[Any]] | None = None
        self._started, self._may_begin, self._marks = asyncio.Event(), asyncio.Event(), 0
        self._may_begin.set()
        self._unplayed: set[str] = set()
        self._reply: asyncio.Task[None] | None = None
        self._said = ""
        self._latest = Event("turn_start", 0, 0, 0, 0, 1)

    @property
    def call_id(self) -> str | None:
        return self._ids.get("call_id") or self._floor.audio.call_id

    @property
    def is_speaking(self) -> bool:
        return bool(self._unplayed)

    async def events(
        self, messages: AsyncIterable[str | bytes], send: Callable[[str], Awaitable[Any]]
    ) -> AsyncIterator[Event | KeyPress]:
        """Until the call ends. On `interrupt`, the `reply` and what was still to be played are gone already."""
        self._send = send
        self._floor.start()
        reading = asyncio.create_task(self._read(messages))
        reading.add_done_callback(lambda _: self._inbox.put_nowait(None))
        try:
            while event := await self._inbox.get():
                if event.type == "interrupt":
                    await self.clear()
                yield event
            await reading
        finally:
            reading.cancel()
            self._cancel_reply()
            self._may_begin.set()
            if self._segments:
                await self._segments.close()
            await self._floor.close()

    def reply(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs `work`, in place of any earlier one, until a request interrupts it. The agent is busy meanwhile."""
        self._cancel_reply()
        self._reply = asyncio.create_task(work)
        self._reply.add_done_callback(self._on_reply_done)
        self._follow_agent()
        return self._reply

    async def say(self, audio: bytes | Samples, text: str = "") -> None:
        """Queues mu-law bytes, or float samples, at 8 kHz. A question in their `text` sets `expect`."""
        await self._started.wait()
        await self._may_begin.wait()
        payload = to_mulaw(audio).tobytes() if isinstance(audio, np.ndarray) else audio
        if text:
            self._said = f"{self._said} {text}".strip() if self.is_speaking else text
            self._floor.agent_said(self._said)
        self._marks += 1
        self._unplayed.add(name := f"turncue-{self._marks}")
        self._follow_agent()
        await self._tell("media", media={"payload": base64.b64encode(payload).decode()})
        await self._tell("mark", mark={"name": name})

    async def clear(self) -> None:
        self._unplayed.clear()
        self._follow_agent()
        await self._tell("clear")

    def update(self, **changes: Unpack[Changes]) -> None:
        """As on a stream. An `expect` that is set here overrides the automatic one, until the caller has answered."""
        self._floor.update(**changes)

    def transcribed(self, text: str, *, is_final: bool = True) -> None:
        """For a streaming recogniser that `on_audio` feeds."""
        if not self._floor.has_transcripts:
            raise TurncueError("set transcript_timeout_s, so that turns wait for their transcripts")
        self._floor.transcribed(Transcript(text, is_final))

    def _follow_agent(self) -> None:
        self._floor.agent_speaks(self.is_speaking)
        self._floor.agent_is_busy(self._reply is not None and not self.is_speaking)

    def _cancel_reply(self) -> None:
        if self._reply:
            self._reply.cancel()
        self._reply = None
        self._follow_agent()

    def _on_reply_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            logging.getLogger("turncue").error("a reply failed, and the call goes on", exc_info=error)
        if task is self._reply:
            self._cancel_reply()

    def _interrupt(self) -> None:
        self._cancel_reply()
        self._inbox.put_nowait(replace(self._latest, type="interrupt", reason=None))

    async def _act(self, move: Move, _: str) -> None:
        match move:
            case "hold":
                self._may_begin.clear()
            case "release":
                self._may_begin.set()
            case "start" if self._floor.audio.playback:
                self._interrupt()

    async def _on_news(self, news: News) -> None:
        match news:
            case Voice() if self._segments:
                self._segments.follow(news)
            case Event():
                self._latest = news
                if news.type not in ("interrupt", *CLOSERS):
                    self._inbox.put_nowait(news)
                elif news.type == "interrupt" and (self._floor.is_users or not self._floor.audio.playback):
                    self._interrupt()  # the floor will not, if the agent spoke into their turn or has just stopped
            case Report(event, text):
                self._inbox.put_nowait(replace(event, transcript=text) if self._floor.has_transcripts else event)

    async def _tell(self, event: str, **fields: Any) -> None:
        if self._send is None:
            raise TurncueError("the call has not begun: read its events() first")
        await self._send(json.dumps({"event": event, "streamSid": self.start["streamSid"], **fields}))

    async def _read(self, messages: AsyncIterable[str | bytes]) -> None:
        async for text in messages:
            match json.loads(text):
                case {"event": "start", "start": start}:
                    self.start = start
                    self._identify()
                    self._started.set()
                case {"event": "media", "media": media} if media.get("track", "inbound") == "inbound":
                    self._hear(base64.b64decode(media["payload"]))
                case {"event": "mark", "mark": {"name": name}}:
                    self._unplayed.discard(name)
                    self._follow_agent()
                case {"event": "dtmf", "dtmf": {"digit": digit}}:
                    self.digits += digit
                    self._inbox.put_nowait(KeyPress(digit, self._floor.audio.seconds))
                case {"event": "stop"}:
                    return

    def _identify(self) -> None:
        ids = {"call_id": self.start.get("callSid")} | (self.start.get("customParameters") or {}) | self._ids
        self._floor.audio.identify(ids["call_id"], ids.get("caller_id"))

    def _hear(self, payload: bytes) -> None:
        self._floor.audio.hear(payload, SAMPLE_RATE)
        if self._on_audio or self._segments:
            samples = decode_chunk(payload, "mulaw", b"")[0]
            if self._on_audio:
                self._on_audio(samples)
            if self._segments:
                self._segments.hear(samples, self._floor.audio.seconds)


def _is_signed(headers: Mapping[str, str], url: str, auth_token: str) -> bool:
    if not auth_token:
        raise TurncueError("Twilio's auth token is empty, and anyone could sign with that")
    settings, signature = headers.get("x-twilio-webhooks-signature-settings", ""), headers.get("x-twilio-signature", "")
    algorithm = "HMAC_SHA256" if "algorithm=hmac_sha256" in settings.lower().replace(" ", "") else None
    validator = RequestValidator(auth_token)
    with suppress(TypeError, ValueError):
        return any(
            validator.validate(form, {}, signature, algorithm) for form in (url.rstrip("/"), url.rstrip("/") + "/")
        )
    return False
