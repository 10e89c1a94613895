"""Twilio Media Streams, over any WebSocket library."""

import asyncio
import base64
import json
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from twilio.request_validator import RequestValidator

from turncue.audio.pcm import decode_chunk, to_mulaw
from turncue.bundle.policy import Eagerness
from turncue.core.clock import Samples
from turncue.core.errors import TurncueError
from turncue.integrations.call_audio import CallAudio, Source
from turncue.streaming.events import Event

SAMPLE_RATE = 8000


class TwilioCall:
    """Make it before accepting the socket: it refuses a handshake that Twilio did not sign.

    `url` is the public wss:// address from your configuration, since a proxy may have rewritten the request's own.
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
    ) -> None:
        if not _is_signed({name.lower(): value for name, value in headers.items()}, url, auth_token):
            raise TurncueError(f"the request does not bear Twilio's signature for {url}")
        self.start: dict[str, Any] = {}  # Twilio's own, with callSid and customParameters
        self.digits = ""
        self._inbox: asyncio.Queue[Event | None] = asyncio.Queue()
        self._audio, self._on_audio = CallAudio(source, eagerness, self._inbox.put_nowait, "mulaw"), on_audio
        self._send: Callable[[str], Awaitable[Any]] | None = None
        self._started, self._marks = asyncio.Event(), 0
        self._unplayed: set[str] = set()

    @property
    def is_speaking(self) -> bool:
        return self._audio.playback

    async def events(
        self, messages: AsyncIterable[str | bytes], send: Callable[[str], Awaitable[Any]]
    ) -> AsyncIterator[Event]:
        """Until the call ends. On `interrupt`, what was still to be played has been cleared already."""
        self._send = send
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
            await self._audio.close()

    async def say(self, audio: bytes | Samples) -> None:
        """Queues mu-law bytes, or float samples, at 8 kHz."""
        await self._started.wait()
        payload = to_mulaw(audio).tobytes() if isinstance(audio, np.ndarray) else audio
        self._marks += 1
        self._unplayed.add(name := f"turncue-{self._marks}")
        self._audio.playback = True
        await self._tell("media", media={"payload": base64.b64encode(payload).decode()})
        await self._tell("mark", mark={"name": name})

    async def clear(self) -> None:
        self._unplayed.clear()
        self._audio.playback = False
        await self._tell("clear")

    async def _tell(self, event: str, **fields: Any) -> None:
        if self._send is None:
            raise TurncueError("the call has not begun: read its events() first")
        await self._send(json.dumps({"event": event, "streamSid": self.start["streamSid"], **fields}))

    async def _read(self, messages: AsyncIterable[str | bytes]) -> None:
        async for text in messages:
            match json.loads(text):
                case {"event": "start", "start": start}:
                    self.start = start
                    self._started.set()
                case {"event": "media", "media": media} if media.get("track", "inbound") == "inbound":
                    payload = base64.b64decode(media["payload"])
                    self._audio.hear(payload, SAMPLE_RATE)
                    if self._on_audio:
                        self._on_audio(decode_chunk(payload, "mulaw", b"")[0])
                case {"event": "mark", "mark": {"name": name}}:
                    self._unplayed.discard(name)
                    self._audio.playback = bool(self._unplayed)
                case {"event": "dtmf", "dtmf": {"digit": digit}}:
                    self.digits += digit
                case {"event": "stop"}:
                    return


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
