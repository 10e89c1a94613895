"""Pipecat: turn strategies that make all four decisions, and an analyzer that takes Smart Turn's place."""

from pipecat.audio.turn.base_turn_analyzer import BaseTurnAnalyzer, BaseTurnParams, EndOfTurnState
from pipecat.frames import frames
from pipecat.processors.frame_processor import FrameProcessorSetup
from pipecat.turns.types import UserTurnSpeculation
from pipecat.turns.user_start import BaseUserTurnStartStrategy
from pipecat.turns.user_stop import BaseUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies

from turncue.bundle.policy import Eagerness
from turncue.integrations.call_audio import CallAudio, Source
from turncue.integrations.floor import Floor, Move, Transcript
from turncue.streaming.events import CLOSERS, Event


def turn_strategies(
    source: Source = None,
    *,
    eagerness: Eagerness = "medium",
    early_replies: bool = True,
    transcript_timeout_s: float = 2,
) -> UserTurnStrategies:
    """For one call. With no STT service in the pipeline, set `transcript_timeout_s` to 0."""
    stop = _Strategy(source, eagerness, early_replies=early_replies, timeout_s=transcript_timeout_s)
    return UserTurnStrategies(start=[stop.start_strategy], stop=[stop])


class _Strategy(BaseUserTurnStopStrategy):
    """One stream decides both ends of a turn, so this also speaks for the start strategy."""

    def __init__(self, source: Source, eagerness: Eagerness, *, early_replies: bool, timeout_s: float) -> None:
        super().__init__()
        self.start_strategy = BaseUserTurnStartStrategy()
        self._early_replies, self._is_speculating = early_replies, False
        self._floor = Floor(self._act, source, eagerness, timeout_s)

    @property
    def decision_scheduled(self) -> bool:
        """Keeps Pipecat's watchdog from closing a long turn."""
        return self._floor.is_users

    async def setup(self, setup: FrameProcessorSetup) -> None:
        await super().setup(setup)
        self._floor.start()

    async def cleanup(self) -> None:
        await self._floor.close()

    async def process_frame(self, frame: frames.Frame) -> None:
        match frame:
            case frames.InputAudioRawFrame():
                self._floor.audio.hear(frame.audio, frame.sample_rate, frame.num_channels)
            case frames.BotStartedSpeakingFrame() | frames.BotStoppedSpeakingFrame():
                self._floor.agent_speaks(isinstance(frame, frames.BotStartedSpeakingFrame))
            case frames.TranscriptionFrame():
                self._floor.transcribed(Transcript(frame.text, is_final=True, is_last=frame.finalized))
            case frames.InterimTranscriptionFrame():
                self._floor.transcribed(Transcript(frame.text, is_final=False))
            case frames.STTMetadataFrame():
                self._floor.stt_delay_s = frame.ttfs_p99_latency

    async def _act(self, move: Move, text: str) -> None:
        match move:
            case "start":
                await self.start_strategy.report_user_turn_started()
            case "draft" if self._early_replies:
                self._is_speculating = True
                await self.start_user_turn_speculation(UserTurnSpeculation(text=text))
            case "drop_draft" if self._is_speculating:
                self._is_speculating = False
                await self.cancel_user_turn_speculation()
            case "stop":
                confirms, self._is_speculating = self._is_speculating, False
                await self.report_user_turn_stopped(confirms_speculation=confirms)
            case "forget":
                await self.start_strategy.trigger_reset_aggregation()
            # Pipecat itself asks again for a reply that a turn without words has interrupted.


class TurncueAnalyzer(BaseTurnAnalyzer):
    """Ends of turns only: an analyzer is told nothing about the bot."""

    def __init__(self, source: Source = None, *, eagerness: Eagerness = "medium") -> None:
        super().__init__()
        self._audio = CallAudio(source, eagerness, self._on_event)
        self._has_ended = self._is_news = False

    @property
    def speech_triggered(self) -> bool:
        return self._audio.turn_is_open

    @property
    def params(self) -> BaseTurnParams:
        return BaseTurnParams()

    def append_audio(self, buffer: bytes, is_speech: bool) -> EndOfTurnState:
        self._audio.hear(buffer, self.sample_rate)
        is_news, self._is_news = self._is_news, False
        return EndOfTurnState.COMPLETE if is_news else EndOfTurnState.INCOMPLETE

    async def analyze_end_of_turn(self) -> tuple[EndOfTurnState, None]:
        return EndOfTurnState.COMPLETE if self._has_ended else EndOfTurnState.INCOMPLETE, None

    def clear(self) -> None:
        self._has_ended = self._is_news = False

    async def cleanup(self) -> None:
        await self._audio.close()

    def _on_event(self, event: Event) -> None:
        self._has_ended = self._is_news = event.type in CLOSERS
