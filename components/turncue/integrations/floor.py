"""Who has the floor, from the detector's events and an STT service's transcripts, which come in any order."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from turncue.bundle.policy import Eagerness
from turncue.integrations.call_audio import CallAudio, Source
from turncue.streaming.events import Event

_REVIEW_S = 0.05
_END_SLACK_S = 0.15  # a transcript may be final a little before the detector's end of speech
_STRAGGLER_S = 3  # a transcript this soon after a backchannel or a noise is of it

Move = Literal[
    "start",  # the user has the floor: stop speaking, and drop any reply that is not yet spoken
    "caption",  # what they have said so far
    "draft",  # they have probably finished, with these words
    "drop_draft",
    "stop",  # they have finished, with these words or none
    "forget",  # what was transcribed was not for the agent
]
Act = Callable[[Move, str], Awaitable[None]]


class Transcript(NamedTuple):
    text: str
    is_final: bool
    is_last: bool = False  # the STT service says that nothing more is coming


class Floor:
    def __init__(self, act: Act, source: Source, eagerness: Eagerness, transcript_timeout_s: float) -> None:
        self.stt_delay_s = 0.0  # from the end of speech to its last transcript, if known
        self._inbox: asyncio.Queue[Event | Transcript | None] = asyncio.Queue()
        self.audio = CallAudio(source, eagerness, self._inbox.put_nowait)
        self._act, self._timeout_s = act, transcript_timeout_s
        self._running: asyncio.Task[None] | None = None
        self._is_open = False
        self._dismissed_at = float("-inf")
        self._clear()

    def _clear(self) -> None:
        self.is_users = False
        self._finals: list[str] = []
        self._interim, self._is_last, self._final_at = "", False, float("-inf")
        self._spoke_until: float | None = None  # set while the user seems to have finished
        self._deadline: float | None = None  # set once they have
        self._draft: str | None = None

    def start(self) -> None:
        self._running = self._running or asyncio.create_task(self._run())

    async def close(self) -> None:
        await self.audio.close()
        if running := self._running:
            self._running = None
            running.cancel()
            await asyncio.wait([running])

    def agent_speaks(self, speaks: bool) -> None:
        self.audio.playback = speaks
        self._inbox.put_nowait(None)

    def transcribed(self, transcript: Transcript) -> None:
        self._inbox.put_nowait(transcript)

    @property
    def _text(self) -> str:
        return " ".join([*self._finals, self._interim]).strip()

    async def _run(self) -> None:
        while True:
            news = None
            with suppress(TimeoutError):
                async with asyncio.timeout(None if self._spoke_until is None else _REVIEW_S):
                    news = await self._inbox.get()
            try:
                if isinstance(news, Event):
                    await self._on_event(news)
                elif news:
                    await self._on_transcript(news)
                await self._review()
            except Exception:
                logging.getLogger("turncue").exception("a turn went wrong, and the call goes on")

    async def _on_event(self, event: Event) -> None:
        match event.type:
            case "turn_start" | "turn_resumed":
                self._is_open, self._spoke_until, self._is_last = True, None, False
            case "interrupt":
                await self._give_to_user()
            case "turn_ending":
                self._spoke_until = event.end
            case "turn_end":
                await self._give_to_user()
                self._is_open, self._spoke_until, self._dismissed_at = False, event.end, float("-inf")
                self._deadline = time.monotonic() + self._timeout_s
            case _:
                self._is_open = False
                await self._dismiss()

    async def _dismiss(self) -> None:
        if self._deadline is not None:
            self._spoke_until = 0  # an earlier turn is still waiting for its words
            return
        was_users, self._dismissed_at = self.is_users, time.monotonic()
        await self._drop_draft()
        self._clear()
        await self._act("forget", "")
        if was_users:
            await self._act("stop", "")

    async def _on_transcript(self, transcript: Transcript) -> None:
        text = transcript.text.strip()
        if not self._is_open and not self.is_users:
            if self.audio.playback or time.monotonic() - self._dismissed_at < _STRAGGLER_S:
                await self._act("forget", "")
                return
            if not (text and transcript.is_final):
                return
            # Their turn was closed without them, or the detector missed it. Either way they are answered.
            await self._give_to_user()
            self._spoke_until, self._deadline = 0, time.monotonic() + self._timeout_s
        self._interim, self._is_last = "" if transcript.is_final else text, transcript.is_last
        if transcript.is_final and text:
            self._finals.append(text)
            self._final_at = self.audio.seconds
        if self.is_users and text:
            await self._act("caption", self._text)

    async def _review(self) -> None:
        if self._is_open and not self.audio.playback:
            await self._give_to_user()
        if self._spoke_until is None or self._draft != self._text:
            await self._drop_draft()
        if not self.is_users or self._spoke_until is None:
            return
        has_words = bool(self._finals) and not self._interim and self._final_at >= self._spoke_until - _END_SLACK_S
        has_words &= self._is_last or self.audio.seconds >= self._spoke_until + self.stt_delay_s
        if self._deadline is not None and not self._is_open and (has_words or time.monotonic() >= self._deadline):
            text = self._text
            self._clear()
            await self._act("stop", text)
        elif has_words and self._draft is None:
            self._draft = self._text
            await self._act("draft", self._draft)

    async def _give_to_user(self) -> None:
        if not self.is_users:
            self.is_users = True
            await self._act("start", self._text)

    async def _drop_draft(self) -> None:
        if self._draft is not None:
            self._draft = None
            await self._act("drop_draft", "")
