"""Voice activity from the detector's own frames, so that a framework needs no VAD beside it."""

from typing import NamedTuple

from turncue.core.clock import STEP_S
from turncue.streaming.events import CLOSERS, Event, Frame

STOP_S = 0.2  # what both frameworks' VADs wait, and what recognisers' latencies are measured with
_LIKELY = 0.5


class Voice(NamedTuple):
    is_speaking: bool
    time: float  # when the speech began or ended, in seconds of audio
    ago_s: float


class VoiceActivity:
    """Unlike a turn, it stops at every pause, which is when a recogniser is asked for its words."""

    def __init__(self) -> None:
        self.is_speaking = False
        self.is_for_agent = False  # the open turn has sounded like more than noise or others' talk
        self._in_turn, self._spoke_until = False, 0.0

    def take(self, output: Event | Frame, now: float) -> Voice | None:
        """Returns any change. `now` is the audio's clock, which the detector may lag."""
        if isinstance(output, Frame):
            speaks = self._in_turn and output.beliefs.p_speech >= _LIKELY
            self.is_for_agent |= speaks and output.beliefs.p_accept >= _LIKELY
            stops = not speaks and output.time - self._spoke_until >= STOP_S
        else:
            speaks, stops = output.type in ("turn_start", "turn_resumed"), output.type in CLOSERS
            self._in_turn = not stops
            self.is_for_agent = not stops and (self.is_for_agent or output.type in ("turn_ending", "interrupt"))
        if speaks:
            self._spoke_until = output.time
        if not (stops if self.is_speaking else speaks):
            return None
        self.is_speaking = speaks
        time = output.time - STEP_S if speaks else self._spoke_until
        return Voice(speaks, time, max(0, now - time))
