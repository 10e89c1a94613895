"""One sequence of events from several sessions, each of which replays some audio that the last one had heard."""

from dataclasses import replace

from turncue.streaming.events import CLOSERS, Event, Frame

_LEAD_S = 3.0  # of context before what has to be decided again
_SLACK_S = 1e-6


class Continuity:
    def __init__(self, start: float) -> None:
        self.decided = start  # all that was to be said up to this time has been said
        self._closed_at = self.framed = start
        self._turn: Event | None = None  # the open turn's latest event
        self._number = 0
        self._is_ending = self._has_interrupted = False
        self._replayed_until = -1.0
        self._session_closer: Event | None = None
        self._session_has_turn = False

    @property
    def resume_at(self) -> float:
        """Where a new session must begin. Never before the last turn's close, so that it cannot come twice."""
        return max(self._closed_at, (self._turn.start if self._turn else self.decided) - _LEAD_S)

    def begin_session(self) -> None:
        self._replayed_until, self._session_closer, self._session_has_turn = self.decided, None, False

    def take(self, output: Event | Frame) -> list[Event | Frame]:
        if isinstance(output, Frame):
            is_new, self.framed = output.time > self.framed + _SLACK_S, max(self.framed, output.time)
            return [output] if is_new else []
        self._session_has_turn = output.type not in CLOSERS
        if output.type in CLOSERS and output.time < self._replayed_until + _SLACK_S and output.reason != "closed":
            # The last session had not closed it by then, and the user may have gone on.
            self._session_closer = output
            return []
        if output.time < self._replayed_until + _SLACK_S and not self._turn:
            return []
        opening = [] if self._turn else self._said(replace(output, type="turn_start", reason=None))
        return [*opening, *self._said(output)]

    def reached(self, time: float) -> list[Event | Frame]:
        """The session has said all that it has to say up to `time`."""
        self.decided = max(self.decided, time)
        if not self._turn or self._session_has_turn or time < self._replayed_until - _SLACK_S:
            return []
        closer = self._session_closer or replace(self._turn, type="turn_end", reason="timeout")
        return [*self._said(replace(closer, time=self.decided))]

    def _said(self, event: Event) -> list[Event]:
        """Nothing, if it would break the order of a turn's events."""
        repeats = {
            "turn_start": self._turn is not None,
            "turn_ending": self._is_ending,
            "turn_resumed": not self._is_ending,
            "interrupt": self._has_interrupted,
        }
        if repeats.get(event.type):
            return []
        if self._has_interrupted and event.type in ("turn_rejected", "backchannel"):
            event = replace(event, type="turn_end", reason="complete")
        self._number += event.type == "turn_start"
        self.decided = max(self.decided, event.time)
        event = replace(event, turn=self._number, time=self.decided, start=(self._turn or event).start)
        self._is_ending = event.type == "turn_ending" or (self._is_ending and event.type == "interrupt")
        self._has_interrupted = event.type not in CLOSERS and (self._has_interrupted or event.type == "interrupt")
        self._turn = None if event.type in CLOSERS else event
        if self._turn is None:
            self._closed_at, self._session_closer = event.time, None
        return [event]
