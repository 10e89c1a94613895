"""Compares a shadow with the champion on one call, pause by pause and overlap by overlap. Higher is worse.

Only the champion's decisions reach the caller, and they censor what comes next in two ways.

Once it has ended a turn the agent answers, and a caller who had more to say may never say it. That can hide a cut-off
by the champion, or by both. It cannot hide one by the challenger alone, since that falls in a pause through which the
champion waited. So the count errs against the challenger, never for it.

Once it has stopped the agent, a shadow that was about to do the same would never get to, and would seem calmer than it
is. So the shadow goes on hearing playback until it has made up its own mind.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from turncue.canary.proxy_metrics import BRIEF_S, CUT_OFF_WITHIN_S, ProxyMetrics, is_timeout
from turncue.canary.statistics import Pair, Role
from turncue.streaming.events import CLOSERS, Event

_MOST_TURNS = 500
_LONGEST_WAIT_S = 4.0
_LATE_STOP_S = 0.5  # after the other model's


class _Turn(NamedTuple):
    start: float
    end: float
    closer: Event
    stopped_agent_at: float | None


class _Heard:
    """One model's turns."""

    def __init__(self) -> None:
        self.turns: list[_Turn] = []
        self.open_since: float | None = None
        self.stopped_agent_at: float | None = None  # in the turn that is open

    def hear(self, event: Event) -> None:
        if event.type == "turn_start":
            self.open_since = event.start
        elif event.type == "interrupt":
            self.stopped_agent_at = event.time
        elif event.type in CLOSERS:
            if len(self.turns) < _MOST_TURNS:
                self.turns.append(_Turn(event.start, event.end, event, self.stopped_agent_at))
            self.open_since = self.stopped_agent_at = None

    @property
    def known_until(self) -> float:
        """What it makes of later speech is not known, since the call ended first or was very long."""
        if len(self.turns) == _MOST_TURNS:
            return self.turns[-1].closer.time
        return float("inf") if self.open_since is None else self.open_since


class Shadow:
    def __init__(self) -> None:
        self._champion, self._challenger = _Heard(), _Heard()
        self._is_still_deciding = False

    def hear(self, role: Role, event: Event) -> None:
        if event.reason == "closed":
            return
        challenger = self._challenger
        (challenger if role == "challenger" else self._champion).hear(event)
        if event.type == "interrupt":
            self._is_still_deciding = role == "champion" and challenger.stopped_agent_at is None
        elif event.type in CLOSERS and challenger.open_since is None:
            self._is_still_deciding = False

    def playback(self, agent_speaks: bool) -> bool:
        """What the shadow's stream is to be told for its next step."""
        return agent_speaks or self._is_still_deciding

    def pairs(self, champion: ProxyMetrics, challenger: ProxyMetrics) -> dict[str, Pair]:
        """It lacks the metrics that the call cannot show. Only `step_s` comes from the models' own."""
        known_until = min(self._champion.known_until, self._challenger.known_until)
        old, new = ([t for t in one.turns if t.end <= known_until] for one in (self._champion, self._challenger))
        old_whole, new_whole = _whole_turns(old, champions=old), _whole_turns(new, champions=old)
        both = [(turn, answer) for turn, answer in _answers(old_whole, new_whole) if answer]
        unanswered = _unanswered(new_whole, old_whole), _unanswered(old_whole, new_whole)
        if not (old_whole or new_whole):
            return {}
        turns = max(1, len(both) + sum(unanswered))
        (old_false, new_missed), (new_false, old_missed) = _stops(old, new), _stops(new, old)
        pairs = {
            "cutoffs": Pair(turns, len(_ended(old)) - len(old_whole), len(_ended(new)) - len(new_whole)),
            "rejections": Pair(turns, _rejections(old, new), _rejections(new, old)),
            "unanswered": Pair(turns, *unanswered),
            "false_interrupts": Pair(turns, old_false, new_false),
            "missed_interrupts": Pair(turns, old_missed, new_missed),
            "step_s": Pair(1, champion.step_s, challenger.step_s),
        }
        if both:
            # From one moment for both, so that a model cannot hide its wait by hearing speech for longer.
            waits = [[min(one.closer.time - min(a.end, b.end), _LONGEST_WAIT_S) for one in (a, b)] for a, b in both]
            timeouts = [[is_timeout(one.closer) for one in pair] for pair in both]
            pairs["wait_s"] = Pair(len(both), *map(sum, zip(*waits, strict=True)))
            pairs["timeouts"] = Pair(len(both), *map(sum, zip(*timeouts, strict=True)))
        return pairs


def _ended(turns: Sequence[_Turn]) -> list[_Turn]:
    return [turn for turn in turns if turn.closer.type == "turn_end"]


def _during(turn: _Turn, others: Sequence[_Turn]) -> Sequence[_Turn]:
    first = bisect_right(others, turn.start, key=attrgetter("end"))
    return others[first : bisect_left(others, turn.end, key=attrgetter("start"))]


def _whole_turns(turns: Sequence[_Turn], champions: Sequence[_Turn]) -> list[_Turn]:
    """Those that it ended, joined wherever the caller carried on.

    For both models, the caller has until just after the champion's end to carry on. Later speech may answer the agent.
    """
    ended = _ended(turns)
    whole = ended[:1]
    for before, turn in pairwise(ended):
        champions_end = (_during(before, champions) or [before])[-1].closer.time
        if turn.start - champions_end <= CUT_OFF_WITHIN_S:
            whole[-1] = whole[-1]._replace(end=turn.end, closer=turn.closer)
        else:
            whole.append(turn)
    return whole


def _answers(turns: Sequence[_Turn], others: Sequence[_Turn]) -> Iterator[tuple[_Turn, _Turn | None]]:
    """Each turn with the other model's end of it, if that came before the caller's next turn."""
    next_starts = [*(turn.start for turn in turns[1:]), float("inf")]
    for turn, next_start in zip(turns, next_starts, strict=False):
        in_time = [other for other in _during(turn, others) if other.end <= next_start]
        yield turn, in_time[-1] if in_time else None


def _unanswered(turns: Sequence[_Turn], others: Sequence[_Turn]) -> int:
    """By the other model. Talk over the agent is left to `_stops`."""
    return sum(not answer and turn.stopped_agent_at is None for turn, answer in _answers(turns, others))


def _rejections(turns: Sequence[_Turn], others: Sequence[_Turn]) -> int:
    """Of what the other model took for a turn. Rejecting what it never heard harms nobody."""
    taken = [other for other in _ended(others) if other.stopped_agent_at is None]
    return sum(turn.closer.type == "turn_rejected" and bool(_during(turn, taken)) for turn in turns)


def _stops(turns: Sequence[_Turn], others: Sequence[_Turn]) -> tuple[int, int]:
    """Of one model's stops of the agent: those for a brief sound, and those for talk that the other was late for."""
    false = missed = 0
    for turn in turns:
        if turn.stopped_agent_at is None:
            continue
        same = _during(turn, others) or [turn._replace(stopped_agent_at=None)]
        in_time = turn.stopped_agent_at + _LATE_STOP_S
        if min(turn.end - turn.start, same[-1].end - same[0].start) < BRIEF_S:
            false += 1
        elif not any(other.stopped_agent_at is not None and other.stopped_agent_at <= in_time for other in same):
            missed += 1
    return false, missed
