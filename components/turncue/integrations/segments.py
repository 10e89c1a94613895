"""A recogniser that does not stream, asked at each pause for the words before it."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable

import numpy as np

from turncue.core.clock import Samples
from turncue.integrations.transcripts import Transcript
from turncue.integrations.voice import STOP_S, Voice

_PRE_ROLL_S = 0.4
_KEPT_S = 10  # of audio between segments, since the detector may lag

Transcribe = Callable[[Samples], Awaitable[str]]


class Segments:
    def __init__(self, transcribe: Transcribe, on_transcript: Callable[[Transcript], None]) -> None:
        self._transcribe, self._on_transcript = transcribe, on_transcript
        self._chunks = deque[tuple[float, Samples]]()  # each with the time of its end
        self._start: float | None = None  # of the open segment
        self._begun = 0
        self._latest: asyncio.Task[None] | None = None

    def hear(self, samples: Samples, seconds: float) -> None:
        self._chunks.append((seconds, samples))
        while self._start is None and self._chunks[0][0] < seconds - _KEPT_S:
            self._chunks.popleft()

    def follow(self, voice: Voice) -> None:
        if voice.is_speaking:
            self._start, self._begun = voice.time - _PRE_ROLL_S, self._begun + 1
            return
        start, self._start, segment = self._start or 0, None, []
        while self._chunks and self._chunks[0][0] <= voice.time + STOP_S:
            end, samples = self._chunks.popleft()
            if end > start:
                segment.append(samples)
        if segment:
            self._latest = asyncio.create_task(self._pass_on(np.concatenate(segment), self._begun, self._latest))

    async def close(self) -> None:
        if self._latest:
            self._latest.cancel()
            await asyncio.wait([self._latest])

    async def _pass_on(self, samples: Samples, number: int, earlier: asyncio.Task[None] | None) -> None:
        """Segments are transcribed side by side, and passed on in order."""
        text, _ = await asyncio.gather(self._words_of(samples), earlier or asyncio.sleep(0))
        self._on_transcript(Transcript(text, is_final=True, is_last=number == self._begun))

    async def _words_of(self, samples: Samples) -> str:
        try:
            return await self._transcribe(samples)
        except Exception:
            logging.getLogger("turncue").exception("some speech could not be transcribed, and the call goes on")
            return ""
