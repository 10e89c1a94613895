"""An `AgentSession` whose turns turncue decides, whichever agent or task is running."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from typing import Any, Unpack

from livekit import rtc
from livekit.agents import Agent, AgentSession, ConversationItemAddedEvent, llm, vad
from livekit.agents.utils import is_given

from turncue.bundle.policy import Eagerness
from turncue.integrations.call_audio import Source
from turncue.integrations.floor import Floor, Move, News, Report
from turncue.integrations.livekit.audio import RecentAudio, Tap
from turncue.integrations.livekit.options import with_turncue
from turncue.integrations.livekit.outlet import Outlet
from turncue.integrations.livekit.recognition import Recognition
from turncue.integrations.livekit.reports import Reports
from turncue.integrations.livekit.turns import Turns
from turncue.integrations.livekit.vad import TurncueVAD
from turncue.integrations.transcripts import Transcript
from turncue.integrations.voice import Voice
from turncue.streaming.controls import Changes
from turncue.streaming.events import Event

log = logging.getLogger("turncue")


class TurncueSession(AgentSession[Any]):
    """Takes `AgentSession`'s own options too, but for `vad` and the choice of a turn detector."""

    def __init__(
        self,
        *,
        source: Source = None,
        eagerness: Eagerness = "medium",
        transcript_timeout_s: float = 2,
        auto_expect: bool = True,
        call_id: str | None = None,
        caller_id: str | None = None,
        **options: Any,
    ) -> None:
        self._turncue_vad = TurncueVAD(self._on_listener, self._on_vad_frame)
        super().__init__(**with_turncue(options), vad=self._turncue_vad)
        self._floor = Floor(
            self._on_move, source, eagerness, transcript_timeout_s, auto_expect=auto_expect, tell=self._on_news
        )
        self._floor.audio.identify(call_id, caller_id)
        self._recent_audio, self._reports = RecentAudio(), Reports(self)
        self._recognition = Recognition(self, self._floor, self._recent_audio, lambda: self._is_deciding)
        self._turns = Turns(self, self._recent_audio, self._recognition)
        self._telling, self._has_listener = asyncio.Lock(), asyncio.Event()
        self._tap: Tap | None = None
        self._chores: set[asyncio.Task[None]] = set()
        self._sound_began_at: float | None = None  # of the sound that is not yet judged
        self._verdict: Event | None = None  # on the user's turn
        self._voice_changed_at, self._is_deaf = 0.0, False
        self._warm_at: float | None = None
        self.on("agent_state_changed", self._follow_state)
        self.on("speech_created", self._follow_state)
        self.on("conversation_item_added", self._follow_conversation)
        self.on("close", lambda: self._soon(self._floor.close()))

    @property
    def call_id(self) -> str | None:
        """If none was given, the server's own once it has answered."""
        return self._floor.audio.call_id

    def update(self, **changes: Unpack[Changes]) -> None:
        """As a stream's `update`. An `expect` that is set here replaces the automatic one for the next answer."""
        self._floor.update(**changes)

    def update_agent(self, agent: Agent) -> None:
        self._turns.agent_leaves()
        self._recognition.overhear(agent)
        super().update_agent(agent)

    def clear_user_turn(self) -> None:
        self._floor.discard_words()
        self._turns.discard_words()
        self._recognition.expect_no_words()
        super().clear_user_turn()

    async def aclose(self) -> None:
        await super().aclose()
        await asyncio.gather(*self._chores)

    @property
    def _is_deciding(self) -> bool:
        """An agent may bring its own way to take turns. Then turncue is no more than its VAD."""
        agent = self.current_agent
        model = agent.llm if is_given(agent.llm) else self.llm
        mode = agent.turn_detection if is_given(agent.turn_detection) else self.turn_detection
        return mode == "vad" and not is_given(agent.vad) and not _keeps_own_turn_detection(model)

    def _soon(self, chore: Coroutine[None, None, None]) -> None:
        self._chores.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._chores.discard)

    def _follow_state(self) -> None:
        self._floor.agent_speaks(self.agent_state == "speaking")
        self._floor.agent_is_busy(self.agent_state == "thinking")
        if self.agent_state == "speaking" and self._warm_at is None:
            self._warm_at = time.monotonic() + (self.options.aec_warmup_duration or 0)

    def _follow_conversation(self, added: ConversationItemAddedEvent) -> None:
        if added.item.type == "agent_handoff":  # the first agent and tasks too, just before they start
            self._prepare_for(self.current_agent)
        elif added.item.type == "message" and added.item.role == "assistant":
            self._floor.agent_said(added.item.text_content or "")

    def _prepare_for(self, agent: Agent) -> None:
        self._recognition.overhear(agent)
        self._recognition.catch_up()
        self._floor.agent_is_busy(False)  # a tool that awaits a task is waiting for the user
        self._follow_models()
        if not is_given(agent.vad):
            self._has_listener.clear()
        if _keeps_own_turn_detection(agent.llm if is_given(agent.llm) else self.llm):
            log.warning("the realtime model decides the turns itself. For turncue to, switch off its turn detection")

    def _follow_models(self) -> None:
        agent = self.current_agent
        has_stt = (agent.stt if is_given(agent.stt) else self.stt) is not None
        self._floor.has_transcripts = has_stt and self._is_deciding

    def _on_listener(self, outlet: Outlet[vad.VADEvent]) -> None:
        async def catch_up() -> None:
            async with self._telling:
                await self._turns.agent_listens(outlet)

        self._floor.start()
        self._has_listener.set()
        self._install_tap()
        self._soon(catch_up())

    def _on_vad_frame(self, frame: rtc.AudioFrame) -> None:
        if (
            self.input.audio is not self._tap and self._install_tap()
        ):  # the app has changed the input, so this frame went past
            self._hear(frame)

    def _install_tap(self) -> bool:
        source = self.input.audio
        while self._tap and source and source is not self._tap:
            source = source.source
        if self.input.audio is None or (self._tap and source):
            return False
        self.input.audio = self._tap = Tap(self.input.audio, self._hear, self._has_listener, self._slack_s)
        return True

    def _slack_s(self) -> float:
        """Outside a turn, nobody needs a frame sooner than the detector does."""
        return 0 if self._floor.audio.turn_is_open or self._floor.is_users else self._recent_audio.rest_of_step_s

    def _hear(self, frame: rtc.AudioFrame) -> None:
        """Each frame finds the CPU's caches cold, so all that can wait for a whole step does."""
        if self._is_deaf:
            frame = rtc.AudioFrame.create(frame.sample_rate, frame.num_channels, frame.samples_per_channel)
        if frames := self._recent_audio.add(frame):
            self._floor.audio.hear(b"".join([one.data for one in frames]), frame.sample_rate, frame.num_channels)
            self._is_deaf = self._discards_audio

    @property
    def _discards_audio(self) -> bool:
        """While LiveKit gives its recogniser only silence, the detector gets the same."""
        if (speech := self.current_speech) is None:
            return False
        if self.agent_state == "speaking" and time.monotonic() < (self._warm_at or 0):
            return True
        is_protected = not (speech.allow_interruptions or speech.interrupted or speech.done())
        return is_protected and bool(self.options.interruption["discard_audio_if_uninterruptible"])

    @property
    def _audio_began_at(self) -> float:
        """What to add to the detector's times, for those of `time.time`."""
        return time.time() - self._floor.audio.seconds

    async def _on_news(self, news: News) -> None:
        async with self._telling:
            match news:
                case Event(type="turn_start"):
                    self._sound_began_at = self._audio_began_at + news.start
                    self._follow_models()  # the app may have changed them, and no event says so
                case Event(type="interrupt") if self.agent_state == "speaking":
                    self._reports.interruption(news, self._audio_began_at)
                case Report(event, text):
                    self._sound_began_at, self._verdict = None, event
                    self._recognition.sound_is_over()
                    self._reports.sound(event, self._audio_began_at, text)
                case Transcript():
                    await self._turns.words(news.source)
                case Voice():
                    await self._on_voice(news)

    async def _on_voice(self, voice: Voice) -> None:
        self._turncue_vad.segment(voice)
        self._recognition.follow(voice)
        self._voice_changed_at = self._recent_audio.clock_time(voice.ago_s)
        if not self._is_deciding:
            tell = self._turns.speech_starts if voice.is_speaking else self._turns.speech_ends
            await tell(self._voice_changed_at)

    async def _on_move(self, move: Move, text: str) -> None:
        async with self._telling:
            began_at = self._sound_began_at or time.time()
            match move:
                case "start" if not self._is_deciding:
                    await self._turns.interrupt()
                case "stop" if not self._is_deciding:
                    self._turns.forget()
                case _ if not self._is_deciding:
                    pass
                case "hold":
                    await self._turns.hold(began_at)
                case "release":
                    await self._turns.release()
                case "start":
                    self._verdict = None
                    await self._turns.start(began_at)
                case "stop":
                    verdict = self._verdict
                    ended_at = self._voice_changed_at if verdict else time.time()
                    await self._turns.stop(ended_at, is_accepted=not verdict or verdict.type == "turn_end")


def _keeps_own_turn_detection(model: object) -> bool:
    if not isinstance(model, llm.RealtimeModel):
        return False
    return bool(model.capabilities.turn_detection and not model.capabilities.can_disable_turn_detection)
