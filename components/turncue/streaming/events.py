from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

EventType = Literal[
    "turn_start", "turn_ending", "turn_resumed", "turn_end", "turn_rejected", "backchannel", "interrupt"
]
Reason = Literal["complete", "timeout", "max_length", "closed", "noise", "not_addressed"]
CLOSERS = ("turn_end", "turn_rejected", "backchannel")
# What a call's events may show. A captured file's name has the first letter of each, so those must differ.
Trouble = Literal["cutoff", "timeout", "rejected", "stopped", "ignored", "unanswered", "failure"]
TROUBLES: tuple[Trouble, ...] = get_args(Trouble)


class FrameProbabilities(NamedTuple):
    """What the model makes of the audio so far."""

    p_speech: float
    p_end: float
    p_accept: float
    p_interrupt: float
    p_backchannel: float
    p_not_addressed: float
    loudness: float = -100.0  # of this step, in dB below full scale


@dataclass(frozen=True, slots=True)
class Event:
    type: EventType
    turn: int
    time: float  # seconds of audio that the decision needed
    start: float
    end: float
    probability: float
    reason: Reason | None = None
    transcript: str | None = None  # of the turn so far, from a model that writes one

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("type", "turn", "time", "start", "end")}
        given = {name: value for name in ("reason", "transcript") if (value := getattr(self, name)) is not None}
        return fields | {"probability": round(self.probability, 4)} | given


@dataclass(frozen=True, slots=True)
class Frame:
    time: float
    state: str
    beliefs: FrameProbabilities
    type: Literal["frame"] = "frame"

    def to_dict(self) -> dict[str, Any]:
        rounded = {name: round(value, 4) for name, value in self.beliefs._asdict().items()}
        return {"type": self.type, "time": self.time, "state": self.state, **rounded}


def from_dict(fields: dict[str, Any]) -> Event | Frame:
    """Fields that a newer server adds are passed over."""
    if fields["type"] == "frame":
        probabilities = FrameProbabilities._make(fields[name] for name in FrameProbabilities._fields)
        return Frame(fields["time"], fields["state"], probabilities)
    return Event(*map(fields.get, Event.__match_args__))  # type: ignore[arg-type]
