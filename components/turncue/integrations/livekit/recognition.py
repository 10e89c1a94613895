"""Puts the floor between any agent's `stt_node` and the session, which then hears only words that were meant for it."""

import asyncio
import inspect
import math
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import Any

from livekit import rtc
from livekit.agents import Agent, AgentSession, ModelSettings, stt
from livekit.agents.voice.audio_recognition import _STTPipelineContextVar  # there is no public way to flush

from turncue.integrations.floor import Floor
from turncue.integrations.livekit.audio import PRE_ROLL_S, RecentAudio
from turncue.integrations.livekit.outlet import Outlet
from turncue.integrations.livekit.vad import in_stt_node
from turncue.integrations.transcripts import Transcript
from turncue.integrations.voice import Voice

_DETECTOR_LAG_S = 3  # it may not have found speech that is this recent
_Kind = stt.SpeechEventType
_TRANSCRIPTS = (_Kind.INTERIM_TRANSCRIPT, _Kind.PREFLIGHT_TRANSCRIPT, _Kind.FINAL_TRANSCRIPT)
_Audio = AsyncIterable[rtc.AudioFrame]


class Recognition:
    def __init__(
        self, session: AgentSession[Any], floor: Floor, audio: RecentAudio, is_deciding: Callable[[], bool]
    ) -> None:
        self._session, self._floor, self._audio, self._is_deciding = session, floor, audio, is_deciding
        self._outlet: Outlet[stt.SpeechEvent] | None = None
        self._sending = asyncio.Lock()
        self._flush: Callable[[], object] | None = None
        self._speech_from, self._written_until = math.inf, 0.0  # in seconds of `audio`
        self._last_frame: rtc.AudioFrame | None = None
        self._missed = deque[rtc.AudioFrame]()

    @property
    def is_running(self) -> bool:
        return self._outlet is not None

    def overhear(self, agent: Agent) -> None:
        """On the instance, since LiveKit keeps its recogniser over a hand-off only if the class has not changed it."""
        node = getattr(agent.stt_node, "overheard_node", agent.stt_node)

        def stt_node(audio: _Audio, model_settings: ModelSettings) -> Any:
            if agent.session is not self._session:
                return node(audio, model_settings)
            return self._run(lambda: node(self._with_missed(audio), model_settings))

        vars(stt_node)["overheard_node"] = node
        vars(agent)["stt_node"] = stt_node

    def catch_up(self) -> None:
        """A recogniser that is kept over a hand-off is given nothing while the last agent closes."""
        self._missed = deque(self._audio.after(self._last_frame))

    def follow(self, voice: Voice) -> None:
        if voice.is_speaking:
            self._speech_from = min(self._speech_from, self._audio.seconds - voice.ago_s - PRE_ROLL_S)
        elif self._flush and self._is_deciding():
            self._flush()

    def sound_is_over(self) -> None:
        self._speech_from = math.inf

    def expect_no_words(self) -> None:
        """Of what has been said so far."""
        self._written_until = self._audio.seconds

    async def pass_on(self, event: stt.SpeechEvent) -> None:
        async with self._sending:
            if self._outlet:
                await self._outlet.send(event)

    async def _with_missed(self, audio: _Audio) -> AsyncIterator[rtc.AudioFrame]:
        async for frame in audio:
            while self._missed:
                yield self._missed.popleft()
            self._last_frame = frame
            yield frame

    async def _run(self, start_node: Callable[[], Any]) -> AsyncIterator[stt.SpeechEvent]:
        # A recogniser that takes over in mid-sentence first gets what the last one had not written down.
        speech_from = min(self._speech_from, self._audio.seconds - _DETECTOR_LAG_S)
        self._missed = deque(self._audio.since(max(speech_from, self._written_until)))
        self._outlet = outlet = Outlet[stt.SpeechEvent]()
        self._flush = pipeline.flush if (pipeline := _STTPipelineContextVar.get(None)) else None
        transcribing = asyncio.create_task(self._transcribe(start_node()))
        transcribing.add_done_callback(lambda _: outlet.close())
        try:
            while event := await outlet.next():
                yield event
            await transcribing
        finally:
            if self._outlet is outlet:
                self._outlet = self._flush = None
            transcribing.cancel()
            await asyncio.wait([transcribing])

    async def _transcribe(self, node: Any) -> None:
        in_stt_node.set(True)
        events = await node if inspect.isawaitable(node) else node
        if not isinstance(events, AsyncIterable):
            return
        async for event in events:
            is_final = event.type == _Kind.FINAL_TRANSCRIPT
            if is_final:
                self.expect_no_words()
            if event.type in _TRANSCRIPTS and event.alternatives and self._is_deciding():
                self._floor.transcribed(Transcript(event.alternatives[0].text, is_final, source=event))
            else:
                await self.pass_on(event)
