"""LiveKit Agents. turncue sits in `stt_node`, and the session takes its turns from there, as from an STT service.

Only public interfaces are used, and none of LiveKit's own models.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from livekit import rtc
from livekit.agents import Agent, AgentStateChangedEvent, LanguageCode, ModelSettings, stt

from turncue.bundle.policy import Eagerness
from turncue.core.errors import TurncueError
from turncue.integrations.call_audio import Source
from turncue.integrations.floor import Floor, Move, Transcript

_Kind = stt.SpeechEventType
_TRANSCRIPTS = (_Kind.INTERIM_TRANSCRIPT, _Kind.PREFLIGHT_TRANSCRIPT, _Kind.FINAL_TRANSCRIPT)


def session_options(vad: Any = None) -> dict[str, Any]:
    """For `AgentSession`. Only an STT service that does not stream needs a `vad`, which then decides nothing."""
    return {
        "vad": vad,
        "turn_handling": {
            "turn_detection": "stt",
            "endpointing": {"min_delay": 0},
            "interruption": {"mode": "vad", "min_duration": 3600, "resume_false_interruption": False},
        },
    }


class TurncueAgent(Agent):
    def __init__(
        self, *, source: Source = None, eagerness: Eagerness = "medium", transcript_timeout_s: float = 2, **options: Any
    ) -> None:
        super().__init__(**options)
        self._floor_options = (source, eagerness, transcript_timeout_s)

    async def stt_node(
        self, audio: AsyncIterable[rtc.AudioFrame], model_settings: ModelSettings
    ) -> AsyncIterator[stt.SpeechEvent]:
        session = self.session
        if session.turn_detection != "stt":
            raise TurncueError("make the session as AgentSession(..., **session_options())")
        outbox: asyncio.Queue[stt.SpeechEvent | None] = asyncio.Queue()
        latest = stt.SpeechData(language=LanguageCode(""), text="")
        dropped_a_reply = False

        def say(kind: stt.SpeechEventType, text: str = "") -> None:
            if text or kind not in _TRANSCRIPTS:
                outbox.put_nowait(stt.SpeechEvent(kind, alternatives=[replace(latest, text=text)] if text else []))

        async def act(move: Move, text: str) -> None:
            nonlocal dropped_a_reply
            match move:
                case "start":
                    dropped_a_reply = session.agent_state == "thinking"
                    with suppress(RuntimeError):  # this speech allows no interruptions
                        session.interrupt()
                    say(_Kind.START_OF_SPEECH)
                    say(_Kind.INTERIM_TRANSCRIPT, text)
                case "caption":
                    say(_Kind.INTERIM_TRANSCRIPT, text)
                case "draft":
                    say(_Kind.PREFLIGHT_TRANSCRIPT, text)
                case "stop":
                    say(_Kind.FINAL_TRANSCRIPT, text)
                    say(_Kind.END_OF_SPEECH)
                    if dropped_a_reply and not text:
                        session.generate_reply()

        floor = Floor(act, *self._floor_options)

        def follow(change: AgentStateChangedEvent) -> None:
            floor.agent_speaks(change.new_state == "speaking")

        async def overheard() -> AsyncIterator[rtc.AudioFrame]:
            async for frame in audio:
                floor.audio.hear(bytes(frame.data), frame.sample_rate, frame.num_channels)
                yield frame

        async def transcribe() -> None:
            """The session hears no words but those that the floor passes on."""
            nonlocal latest
            async for event in Agent.default.stt_node(self, overheard(), model_settings):
                if event.type in _TRANSCRIPTS and event.alternatives:
                    latest = event.alternatives[0]
                    floor.transcribed(Transcript(latest.text, event.type == _Kind.FINAL_TRANSCRIPT))
                elif event.type == _Kind.RECOGNITION_USAGE:
                    outbox.put_nowait(event)

        session.on("agent_state_changed", follow)
        floor.agent_speaks(session.agent_state == "speaking")
        floor.start()
        transcribing = asyncio.create_task(transcribe())
        transcribing.add_done_callback(lambda _: outbox.put_nowait(None))
        try:
            while event := await outbox.get():
                yield event
            await transcribing
        finally:
            session.off("agent_state_changed", follow)
            transcribing.cancel()
            await asyncio.wait([transcribing])
            await floor.close()
