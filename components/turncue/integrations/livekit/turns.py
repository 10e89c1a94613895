"""The floor's moves, told to the session as a VAD and a recogniser would tell them.

The user "speaks" from getting the floor until their turn has ended and its words are in. So LiveKit itself pauses,
resumes, starts replies early and measures the wait. It forgets a turn at a hand-off, so the next agent is told again.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from livekit.agents import AgentSession, llm, stt, vad
from livekit.agents.voice import SpeechHandle

from turncue.integrations.livekit.audio import PRE_ROLL_S, RecentAudio
from turncue.integrations.livekit.outlet import Outlet
from turncue.integrations.livekit.recognition import Recognition
from turncue.integrations.livekit.vad import vad_event

_FINAL = stt.SpeechEventType.FINAL_TRANSCRIPT


@dataclass
class _Turn:
    began_at: float  # this and `ended_at` are by `time.time`
    audio_from: float
    ended_at: float | None = None
    is_accepted: bool = False
    finals: list[stt.SpeechEvent] = field(default_factory=list)
    interim: stt.SpeechEvent | None = None
    cut_off: SpeechHandle | None = None


class Turns:
    def __init__(self, session: AgentSession[Any], audio: RecentAudio, recognition: Recognition) -> None:
        self._session, self._audio, self._recognition = session, audio, recognition
        self._outlet: Outlet[vad.VADEvent] | None = None
        self._listener: object = None  # the agent that the outlet leads to
        self._turn: _Turn | None = None  # until an agent has had all of it
        self._speaking_since: float | None = None
        self._awaits_reply = False  # and a realtime model's audio may not be committed yet
        session.on("speech_created", self._note_reply)

    def _note_reply(self) -> None:
        self._awaits_reply = False

    @property
    def _takes_turns(self) -> bool:
        """An agent that is on its way out drops them."""
        return self._listener is self._session.current_agent

    def agent_leaves(self) -> None:
        self._listener = None

    async def agent_listens(self, outlet: Outlet[vad.VADEvent]) -> None:
        self._outlet, self._listener = outlet, self._session.current_agent
        self._speaking_since, self._awaits_reply = None, False
        if turn := self._turn:
            await self.speech_starts(turn.began_at)
            self._resend_audio(turn)
            for event in turn.finals:
                await self._recognition.pass_on(event)
            if turn.ended_at:
                await self._end(turn.ended_at)

    async def speech_starts(self, at: float) -> None:
        if self._speaking_since is None:
            self._speaking_since = at
            await self._send(vad_event(vad.VADEventType.START_OF_SPEECH, speech_s=time.time() - at))

    async def speech_ends(self, at: float, *, is_void: bool = False) -> None:
        since, self._speaking_since = self._speaking_since, None
        if since is not None and self._outlet:
            event = vad_event(
                vad.VADEventType.END_OF_SPEECH, speech_s=max(0, at - since), silence_s=max(0, time.time() - at)
            )
            await self._outlet.send(event, then=self._clear if is_void else None)

    async def interrupt(self) -> None:
        """LiveKit takes long enough speech for an interruption, if what it is saying allows one."""
        long_enough_s = self._session.options.interruption["min_duration"]
        await self._send(vad_event(vad.VADEventType.INFERENCE_DONE, speech_s=long_enough_s))

    async def hold(self, began_at: float) -> None:
        if not self._awaits_reply:
            await self.speech_starts(began_at)

    async def release(self) -> None:
        if not self._turn or self._turn.ended_at:
            await self.speech_ends(time.time(), is_void=not self._recognition.is_running)

    async def start(self, began_at: float) -> None:
        self._turn = turn = self._turn or _Turn(began_at, self._audio.seconds - (time.time() - began_at) - PRE_ROLL_S)
        turn.ended_at = None
        with self._noting_cut_off(turn):
            await self.speech_starts(began_at)
            await self.interrupt()
        if self._takes_turns and not self._awaits_reply:
            self._resend_audio(turn)

    async def words(self, event: stt.SpeechEvent) -> None:
        if not (turn := self._turn):
            return
        turn.interim = None if event.type == _FINAL else event
        if event.type == _FINAL:
            turn.finals.append(event)
        with self._noting_cut_off(turn):
            if self._takes_turns:
                await self._recognition.pass_on(event)
            if turn.interim:
                await self.interrupt()  # `min_words` may be met now

    def forget(self) -> None:
        self._turn = None

    def discard_words(self) -> None:
        if self._turn:
            self._turn.finals, self._turn.interim = [], None

    async def stop(self, ended_at: float, is_accepted: bool) -> None:
        if not (turn := self._turn):
            return
        turn.is_accepted |= is_accepted
        if is_accepted and turn.interim:  # the final transcript never came
            await self.words(replace(turn.interim, type=_FINAL))
        await self._end(ended_at)

    @contextmanager
    def _noting_cut_off(self, turn: _Turn) -> Iterator[None]:
        before = self._session.current_speech
        stopped_by_app = before if before and before.interrupted else None
        yield
        if (speech := self._session.current_speech or before) and speech is not stopped_by_app:
            turn.cut_off = speech

    def _go_on(self, cut_off: SpeechHandle | None) -> None:
        """LiveKit resumes a reply that it has only paused. One that it has dropped must be made again."""
        wants_to = self._session.options.interruption["resume_false_interruption"]
        if wants_to and cut_off and cut_off.interrupted and self._takes_turns:
            with suppress(RuntimeError):  # there is no LLM, or the session is closing
                self._session.generate_reply()

    async def _end(self, at: float) -> None:
        assert self._turn
        turn, needs_words = self._turn, self._recognition.is_running
        is_whole = turn.is_accepted and bool(turn.finals or not needs_words)
        turn.ended_at, self._awaits_reply = at, self._awaits_reply or (is_whole and not needs_words)
        if self._takes_turns or not is_whole:
            self._turn = None
        await self.speech_ends(at, is_void=not is_whole and bool(turn.finals or not needs_words))
        if not is_whole:
            self._go_on(turn.cut_off)

    def _resend_audio(self, turn: _Turn) -> None:
        """A realtime model is to answer this turn alone, and not the backchannels and noises before it."""
        if model := realtime_session(self._session):
            model.clear_audio()
            for frame in self._audio.since(turn.audio_from):
                model.push_audio(frame)

    def _clear(self) -> None:
        """Not by the session's own method, which would also discard words that the floor has kept for the next turn."""
        with suppress(RuntimeError):  # the session is closing
            AgentSession.clear_user_turn(self._session)

    async def _send(self, event: vad.VADEvent) -> None:
        if self._outlet:
            await self._outlet.send(event)


def realtime_session(session: AgentSession[Any]) -> llm.RealtimeSession | None:
    with suppress(RuntimeError):
        return session.current_agent.realtime_llm_session
    return None
