"""What the detector found, as the session's events, metrics and spans."""

import time
from typing import Any, Literal

from livekit.agents import AgentSession, inference, metrics
from livekit.agents.metrics.base import Metadata
from livekit.agents.telemetry import trace_types, tracer
from pydantic import BaseModel, Field

from turncue.streaming.events import Event, EventType, Reason


class SoundEvent(BaseModel):
    """A sound that is over: a `turn_end`, a `backchannel` or a `turn_rejected`. Times are those of `time.time`."""

    type: Literal["user_sound_judged"] = "user_sound_judged"
    verdict: EventType
    reason: Reason | None
    probability: float  # of the verdict
    transcript: str
    started_at: float
    ended_at: float
    created_at: float = Field(default_factory=time.time)


class OverlapEvent(inference.OverlappingSpeechEvent):
    transcript: str = ""  # of a backchannel


class Reports:
    def __init__(self, session: AgentSession[Any]) -> None:
        self._session = session
        self._interruptions = self._backchannels = 0

    def interruption(self, event: Event, audio_began_at: float) -> None:
        self._interruptions += 1
        self._overlap(event, audio_began_at, "")

    def sound(self, event: Event, audio_began_at: float, text: str) -> None:
        sound = SoundEvent(
            verdict=event.type,
            reason=event.reason,
            probability=event.probability,
            transcript=text,
            started_at=audio_began_at + event.start,
            ended_at=audio_began_at + event.end,
        )
        self._session.emit(sound.type, sound)
        attributes = {
            "turncue.probability": event.probability,
            "turncue.reason": event.reason or "",
            trace_types.ATTR_USER_TRANSCRIPT: text,  # under this name, LiveKit's redaction covers it
        }
        span = tracer.start_span(f"turncue_{event.type}", attributes=attributes, start_time=_ns(sound.started_at))
        span.end(_ns(audio_began_at + event.time))
        if event.type == "backchannel":
            self._backchannels += 1
            self._overlap(event, audio_began_at, text)

    def _overlap(self, event: Event, audio_began_at: float, text: str) -> None:
        is_interruption, delay_s = event.type == "interrupt", event.time - event.start
        overlap = OverlapEvent(
            is_interruption=is_interruption,
            probability=event.probability if is_interruption else 1 - event.probability,
            overlap_started_at=audio_began_at + event.start,
            detected_at=audio_began_at + event.time,
            detection_delay=delay_s,
            transcript=text,
        )
        self._session.emit(overlap.type, overlap)
        counts = metrics.InterruptionMetrics(
            timestamp=time.time(),
            total_duration=0,  # these three are of requests to LiveKit's servers
            prediction_duration=0,
            num_requests=0,
            detection_delay=delay_s,
            num_interruptions=self._interruptions,
            num_backchannels=self._backchannels,
            metadata=Metadata(model_name="turncue", model_provider="turncue"),
        )
        self._session.vad.emit("metrics_collected", counts)


def _ns(seconds: float) -> int:
    return round(1e9 * seconds)
