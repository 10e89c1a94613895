"""turncue in the places of Smart Turn and Silero, under Pipecat's own strategies."""

from typing import Unpack

from pipecat.audio.turn.base_turn_analyzer import BaseTurnAnalyzer, BaseTurnParams, EndOfTurnState
from pipecat.audio.vad.vad_analyzer import VADAnalyzer, VADState

from turncue.bundle.policy import Eagerness
from turncue.core.clock import STEP_S
from turncue.integrations.call_audio import CallAudio, Source
from turncue.integrations.pipecat.reports import TurncueMetricsData
from turncue.integrations.voice import VoiceActivity
from turncue.streaming.controls import Changes
from turncue.streaming.events import CLOSERS, Event, Frame


class TurncueAnalyzer(BaseTurnAnalyzer):
    """Ends of turns only: an analyzer is told nothing about the bot. Its `vad` runs no second model."""

    def __init__(
        self,
        source: Source = None,
        *,
        eagerness: Eagerness = "medium",
        call_id: str | None = None,
        caller_id: str | None = None,
    ) -> None:
        super().__init__()
        self._audio, self._voice = CallAudio(source, eagerness, self._take, on_frame=self._take), VoiceActivity()
        self._audio.identify(call_id, caller_id)
        self.vad = _Vad(self._audio, self._voice)
        self._closer: Event | None = None
        self._is_news = self._is_measured = False

    @property
    def call_id(self) -> str | None:
        """If none was given, the server's own once it has answered."""
        return self._audio.call_id

    def update(self, **changes: Unpack[Changes]) -> None:
        self._audio.update(**changes)

    @property
    def speech_triggered(self) -> bool:
        return self._audio.turn_is_open

    @property
    def params(self) -> BaseTurnParams:
        return BaseTurnParams()

    def append_audio(self, buffer: bytes, is_speech: bool) -> EndOfTurnState:
        if not self.vad.sample_rate:  # or else the VAD has heard it already
            self._audio.hear(buffer, self.sample_rate)
        is_news, self._is_news = self._is_news, False
        return EndOfTurnState.COMPLETE if is_news else EndOfTurnState.INCOMPLETE

    async def analyze_end_of_turn(self) -> tuple[EndOfTurnState, TurncueMetricsData | None]:
        if not self._closer:
            return EndOfTurnState.INCOMPLETE, None
        was_measured, self._is_measured = self._is_measured, True
        return EndOfTurnState.COMPLETE, None if was_measured else TurncueMetricsData.of(self._closer)

    def clear(self) -> None:
        self._closer, self._is_news = None, False

    async def cleanup(self) -> None:
        await self._audio.close()

    def _take(self, output: Event | Frame) -> None:
        self._voice.take(output, output.time)
        if isinstance(output, Event):
            self._is_news, self._is_measured = output.type in CLOSERS, False
            self._closer = output if self._is_news else None


class _Vad(VADAnalyzer):
    """Pipecat's own strategies stop the bot at any voice activity, so noise is kept out of it."""

    def __init__(self, audio: CallAudio, voice: VoiceActivity) -> None:
        super().__init__()
        self._audio, self._voice = audio, voice

    def num_frames_required(self) -> int:
        return round(STEP_S * self.sample_rate)

    def voice_confidence(self, buffer: bytes) -> float:
        return float(self._voice.is_speaking and self._voice.is_for_agent)

    async def analyze_audio(self, buffer: bytes) -> VADState:
        self._audio.hear(buffer, self.sample_rate)
        return VADState.SPEAKING if self.voice_confidence(buffer) else VADState.QUIET
