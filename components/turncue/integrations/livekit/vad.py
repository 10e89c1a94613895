"""turncue as LiveKit's VAD. Its streams run no model: they pass on what the session's one detector has found."""

import time
from collections.abc import Callable
from contextvars import ContextVar

from livekit import rtc
from livekit.agents import vad
from livekit.agents.vad import VADEventType

from turncue.core.clock import STEP_S
from turncue.integrations.livekit.audio import PRE_ROLL_S, RecentAudio
from turncue.integrations.livekit.outlet import Outlet
from turncue.integrations.voice import STOP_S, Voice

in_stt_node = ContextVar("in_stt_node", default=False)


def vad_event(kind: VADEventType, *, speech_s: float = 0, silence_s: float = 0) -> vad.VADEvent:
    return vad.VADEvent(kind, 0, time.time(), speech_s, silence_s, speaking=kind != VADEventType.END_OF_SPEECH)


class TurncueVAD(vad.VAD):
    def __init__(
        self, on_stream: Callable[[Outlet[vad.VADEvent]], None], on_frame: Callable[[rtc.AudioFrame], None]
    ) -> None:
        """`on_stream` is called as each agent begins to listen."""
        super().__init__(capabilities=vad.VADCapabilities(update_interval=STEP_S))
        self._on_stream, self._on_frame = on_stream, on_frame
        self._segmenters: list[_Segments] = []

    @property
    def model(self) -> str:
        return "turncue"

    @property
    def provider(self) -> str:
        return "turncue"

    def stream(self) -> vad.VADStream:
        if in_stt_node.get():
            self._segmenters = [*(old for old in self._segmenters if old.is_open), _Segments(self)]
            return self._segmenters[-1]
        turns = _Turns(self, self._on_frame)
        self._on_stream(turns.outlet)
        return turns

    def segment(self, voice: Voice) -> None:
        for segmenter in self._segmenters:
            if segmenter.is_open:
                segmenter.follow(voice)


class _Stream(vad.VADStream):
    async def _main_task(self) -> None:
        async for _ in self._input_ch:  # only flushes come this way
            pass


class _Turns(_Stream):
    """For the session, whose turn ends with the speech."""

    def __init__(self, owner: TurncueVAD, on_frame: Callable[[rtc.AudioFrame], None]) -> None:
        super().__init__(owner)
        self.outlet, self._on_frame = Outlet[vad.VADEvent](), on_frame

    def push_frame(self, frame: rtc.AudioFrame) -> None:
        self._on_frame(frame)

    async def __anext__(self) -> vad.VADEvent:
        if event := await self.outlet.next():
            return event
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self.outlet.close()
        await super().aclose()


class _Segments(_Stream):
    """For a recogniser that does not stream, which is given the speech at every pause."""

    def __init__(self, owner: TurncueVAD) -> None:
        super().__init__(owner)
        self._audio, self._start = RecentAudio(), 0.0

    @property
    def is_open(self) -> bool:
        return not self._event_ch.closed

    def push_frame(self, frame: rtc.AudioFrame) -> None:
        self._audio.add(frame)

    def follow(self, voice: Voice) -> None:
        moment = self._audio.seconds - voice.ago_s
        if voice.is_speaking:
            self._start = max(self._start, moment - PRE_ROLL_S)
            self._event_ch.send_nowait(vad_event(VADEventType.START_OF_SPEECH, speech_s=voice.ago_s))
            return
        start, self._start = self._start, min(moment + STOP_S + STEP_S, self._audio.seconds)
        event = vad_event(VADEventType.END_OF_SPEECH, speech_s=moment - start, silence_s=voice.ago_s)
        event.frames = self._audio.between(start, self._start)
        if event.frames:
            self._event_ch.send_nowait(event)
