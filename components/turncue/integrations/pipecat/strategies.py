"""Turn strategies that make all four decisions, and stand in for the VAD."""

import logging
import re
from collections.abc import Callable
from typing import Any, Unpack

import pipecat
from pipecat.frames import frames
from pipecat.processors.frame_processor import FrameProcessorSetup
from pipecat.turns.types import UserTurnSpeculation
from pipecat.turns.user_start import BaseUserTurnStartStrategy
from pipecat.turns.user_stop import BaseUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.utils.time import time_now_iso8601

from turncue.bundle.policy import Eagerness
from turncue.integrations.call_audio import Source
from turncue.integrations.floor import Floor, Move, News, Report
from turncue.integrations.pipecat.bot import Bot
from turncue.integrations.pipecat.pre_roll import OwnVADParams, PreRoll
from turncue.integrations.pipecat.reports import TurncueFrame, TurncueMetricsData, trace
from turncue.integrations.transcripts import Transcript
from turncue.integrations.voice import Voice
from turncue.streaming.controls import Changes
from turncue.streaming.events import Event

_GO_ON = "A sound interrupted you, but the user said nothing. Go on from where you were cut off."


def turn_strategies(
    source: Source = None,
    *,
    eagerness: Eagerness = "medium",
    early_replies: bool = True,
    transcript_timeout_s: float = 2,
    auto_expect: bool = True,
    go_on: bool = True,
    call_id: str | None = None,
    caller_id: str | None = None,
) -> "TurncueStrategies":
    """For one call. With neither an STT service nor a realtime model, set `transcript_timeout_s` to 0."""
    strategy = _Strategy(source, eagerness, transcript_timeout_s, auto_expect, early_replies=early_replies, go_on=go_on)
    strategy.floor.audio.identify(call_id, caller_id)
    return TurncueStrategies(strategy)


def _speculation(text: str) -> UserTurnSpeculation | None:
    """Pipecat 1.15 takes it for the whole turn, and 1.17 adds it to the turn's transcripts. 1.16 may do either."""
    version = tuple(map(int, pipecat.version().split(".")[:2]))
    return None if version == (1, 16) else UserTurnSpeculation(text=text if version < (1, 16) else "")


class TurncueStrategies(UserTurnStrategies):
    def __init__(self, strategy: "_Strategy") -> None:
        super().__init__(start=[strategy.start_strategy], stop=[strategy])
        self._strategy = strategy

    @property
    def call_id(self) -> str | None:
        """If none was given, the server's own once it has answered."""
        return self._strategy.floor.audio.call_id

    def update(self, **changes: Unpack[Changes]) -> None:
        """As on a stream. An `expect` that is set here overrides the automatic one, until the user has answered."""
        self._strategy.floor.update(**changes)

    def event_handler(self, name: str) -> Callable[[Any], Any]:
        """The one event is `on_decision`, whose handler gets the strategy, the `Event` and its words."""
        return self._strategy.event_handler(name)


class _Strategy(BaseUserTurnStopStrategy):
    """One stream decides both ends of a turn, so this also speaks for the start strategy."""

    def __init__(
        self,
        source: Source,
        eagerness: Eagerness,
        timeout_s: float,
        auto_expect: bool,
        *,
        early_replies: bool,
        go_on: bool,
    ) -> None:
        super().__init__()
        self._register_event_handler("on_decision")
        self.start_strategy = BaseUserTurnStartStrategy()
        self.floor = Floor(self._act, source, eagerness, timeout_s, auto_expect=auto_expect, tell=self._tell)
        self._bot = Bot(self.floor)
        self._early_replies, self._go_on = early_replies, go_on
        self._is_speculating = self._has_other_vad = self._has_started = False
        self._is_unanswered = False
        self._pre_roll: PreRoll | None = None  # for a realtime service
        self._keys = self._user_id = ""
        self._tracing_context: Any = None

    @property
    def decision_scheduled(self) -> bool:
        """Keeps Pipecat's watchdog from closing a long turn."""
        return self.floor.is_users

    async def setup(self, setup: FrameProcessorSetup) -> None:
        await super().setup(setup)
        self._tracing_context = setup.tracing_context if setup.enable_tracing else None
        self._bot.attach(setup.pipeline_worker.pipeline)
        self.floor.start()

    async def cleanup(self) -> None:
        await self.floor.close()
        self._bot.detach()

    async def process_frame(self, frame: frames.Frame) -> None:
        match frame:
            case frames.InputAudioRawFrame():
                self.floor.audio.hear(frame.audio, frame.sample_rate, frame.num_channels)
                if self._pre_roll:
                    await self._pre_roll.audio_passed()
            case frames.TranscriptionFrame():
                self._user_id = frame.user_id or self._user_id
                self.floor.transcribed(Transcript(frame.text, True, frame.finalized, self._is_of_keys(frame)))
            case frames.InterimTranscriptionFrame():
                self.floor.transcribed(Transcript(frame.text, is_final=False))
            case _ if isinstance(frame, getattr(frames, "TranscriptionFinalizedFrame", ())):  # not in 1.15
                self.floor.transcribed(Transcript("", is_final=True, is_last=True))
            case frames.InputDTMFFrame():
                self._keys = self._keys[-100:] + frame.button.value
            case frames.STTMetadataFrame():
                self.floor.stt_delay_s = frame.ttfs_p99_latency
            case frames.LLMServiceMetadataFrame() if frame.is_realtime_service:
                await self._serve_realtime(frame)
            case frames.SpeechControlParamsFrame() if frame.vad_params:
                self._has_other_vad |= not isinstance(frame.vad_params, OwnVADParams)
                if self._pre_roll:
                    self._pre_roll.params_passed(frame.vad_params)
            case frames.StartFrame():
                await self._announce(OwnVADParams())
            case _:
                self._bot.follow(frame)

    def _is_of_keys(self, frame: frames.TranscriptionFrame) -> bool:
        """Pipecat's DTMFAggregator writes them as a transcript, after a prefix of the app's choice."""
        keys = re.search(r"[0-9*#]+$", frame.text)
        return bool(keys and frame.finalized and (keys[0] in self._keys or frame.text.startswith("DTMF")))

    async def _serve_realtime(self, frame: frames.LLMServiceMetadataFrame) -> None:
        if frame.user_turn_strategies and not self._pre_roll:
            logging.getLogger("turncue").warning(
                "%s detects turns by itself, and will answer whatever turncue decides: turn its turn detection off",
                frame.service_name,
            )
        self._pre_roll, self.floor.has_transcripts = PreRoll(self._announce), False
        await self._pre_roll.sound_ended(0)

    async def _announce(self, params: OwnVADParams) -> None:
        await self.broadcast_frame(frames.SpeechControlParamsFrame, vad_params=params)

    async def _act(self, move: Move, text: str) -> None:
        match move:
            case "hold":
                self._bot.hold()
            case "release" if self._has_started:
                self._bot.release_once_interrupted()
            case "release":
                self._bot.release()
            case "start" if not self._bot.is_deaf:
                self._has_started = True
                await self.start_strategy.report_user_turn_started()
                self._bot.was_interrupted()
            case "draft" if self._early_replies and (speculation := _speculation(text)):
                self._is_speculating = True
                await self.start_user_turn_speculation(speculation)
            case "drop_draft" if self._is_speculating:
                self._is_speculating = False
                await self.cancel_user_turn_speculation()
            case "stop":
                await self._stop(text)
            case "go_on" if self._go_on and self._is_unanswered:
                messages = [{"role": "developer", "content": _GO_ON}]
                await self.push_frame(frames.LLMMessagesAppendFrame(messages, run_llm=True))
                self._bot.was_asked()
            case "forget":
                await self.start_strategy.trigger_reset_aggregation()

    async def _stop(self, text: str) -> None:
        has_started, confirms, messages = self._has_started, self._is_speculating, self._message_count()
        self._has_started = self._is_speculating = False
        await self.report_user_turn_stopped(confirms_speculation=confirms)
        # Pipecat itself answers a turn without words, but by default not two in a row.
        has_recovered = self._message_count() != messages
        self._is_unanswered = has_started and messages is not None and not has_recovered
        if has_started and (text or has_recovered or not self.floor.has_transcripts):
            self._bot.was_asked()

    def _message_count(self) -> int | None:
        return len(self._bot.aggregator.messages) if self._bot.aggregator else None

    async def _tell(self, news: News) -> None:
        match news:
            case Voice(is_speaking=True) if not self._has_other_vad:
                await self.broadcast_frame(frames.VADUserStartedSpeakingFrame, start_secs=news.ago_s)
                await self.broadcast_frame(frames.UserSpeakingFrame)
            case Voice() if not self._has_other_vad:
                await self.broadcast_frame(frames.VADUserStoppedSpeakingFrame, stop_secs=news.ago_s)
            case Event(type="turn_start") if self._pre_roll:
                await self._pre_roll.sound_began()
            case Report():
                if self._pre_roll and not self.floor.audio.turn_is_open:
                    await self._pre_roll.sound_ended(self.floor.audio.seconds - news.event.end)
                await self._report(*news)

    async def _report(self, event: Event, text: str) -> None:
        if event.type == "backchannel":
            await self.push_frame(frames.UserBackchannelFrame(text, self._user_id, time_now_iso8601()))
        await self.push_frame(TurncueFrame(event, text))
        await self.push_frame(frames.MetricsFrame([TurncueMetricsData.of(event)]))
        await self._call_event_handler("on_decision", event, text)
        if self._tracing_context:
            trace(event, self.floor.audio.seconds - event.start, self._tracing_context)
