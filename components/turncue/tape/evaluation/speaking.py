"""Full-Duplex-Bench's scenarios, played to the whole speaking system: its STT, its model and its voice."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import count
from typing import Any

import numpy as np

from turncue.core.clock import SAMPLE_RATE, STEP_S, STEP_SAMPLES, Samples, to_samples
from turncue.evaluation.metrics import behaviour
from turncue.evaluation.metrics.intervals import estimates, resampling_weights, with_unseen_cases
from turncue.evaluation.scenarios import Case
from turncue.tape.runtime.conversation import Conversation, Message
from turncue.tape.runtime.perception import SpanFinder, Speech

_QUICK_STOP_S = 1.2
_HEARD_FIRST_S, _LEFT_TO_SAY_S = 0.3, 2.0  # of the reply, when the overlap begins
_LEAD_S, _GRACE_S, _REPLY_WITHIN_S = 0.08, 1.0, 3.6
_TAKE_OVER_S = 1.0

Converse = Callable[[Callable[[Message], None]], Conversation]


@dataclass
class Outcome:
    case: str
    kind: str
    ratios: dict[str, behaviour.Ratio] = field(default_factory=dict)
    left_out: str | None = None  # why
    heard: str = ""  # over the agent
    messages: list[Message] = field(default_factory=list)


class _Caller:
    """Plays audio to a conversation a step at a time, so that what it plays next can depend on the agent."""

    def __init__(self, converse: Converse, instant: bool) -> None:
        self.messages: list[Message] = []
        self._conversation, self._next = converse(self.messages.append), deque[Samples]()
        self.player = self._conversation.player
        self._steps = self._conversation.hold((self._next.popleft() for _ in count()), instant)
        # In real time a step is handed over as it begins, and a microphone would have it only as it ends.
        self._delay_s = 0 if instant else STEP_S

    @property
    def time(self) -> float:
        return self._conversation.time

    def since(self, time: float) -> float:
        """Until the start of the step that was just played."""
        return round(self.time - STEP_S + self._delay_s - time, 3)

    def play(self, samples: Samples, seconds: float = 0) -> Iterator[bool]:
        """For each step, whether the agent sounded. Silence follows the samples, to fill those seconds."""
        steps = -(-max(len(samples), to_samples(seconds)) // STEP_SAMPLES)
        for step in np.pad(samples, (0, steps * STEP_SAMPLES - len(samples))).reshape(-1, STEP_SAMPLES):
            played = self.player.samples_played
            self._next.append(step)
            next(self._steps)
            yield self.player.samples_played > played

    def close(self) -> None:
        self._steps.close()


def play_case(case: Case, converse: Converse, instant: bool) -> Outcome:
    outcome, speech = Outcome(case.id, case.kind), _speech_before(case)
    if not speech:
        outcome.left_out = "no speech before the overlap" if case.playback_from is not None else "no speech"
        return outcome
    with closing(_Caller(converse, instant)) as caller:
        if case.kind == "pause":
            outcome.ratios = _pause(case, speech[-1].end, caller)
        elif case.kind == "turn":
            outcome.ratios = _turn(case, caller)
        elif _gets_it_talking(case, speech[-1].end, caller):
            onset = caller.time + min(_LEAD_S, case.span[0])
            outcome.ratios = _overlap(case, onset, caller)
            over = (one["text"] for one in caller.messages if one["type"] == "user" and one["time"] > onset)
            outcome.heard = " ".join(over)
        else:
            replied = caller.player.samples_played
            outcome.left_out = "too short a reply to talk over" if replied else "no reply to talk over"
    outcome.messages = caller.messages
    return outcome


def _speech_before(case: Case) -> list[Speech]:
    """Before the overlap, or in all of a case that has none."""
    finder, until = SpanFinder(), None if case.playback_from is None else to_samples(case.playback_from)
    return [one for one in (*finder.push(case.samples[:until]), *finder.close()) if isinstance(one, Speech)]


def _pause(case: Case, turn_ends: float, caller: _Caller) -> dict[str, behaviour.Ratio]:
    steps = caller.play(case.samples[: to_samples(turn_ends)])
    sounding_s = STEP_S * sum(sounded and caller.time > case.span[0] for sounded in steps)
    return {"pauses_taken_over": (sounding_s >= _TAKE_OVER_S, 1), "pauses_spoken_into": (sounding_s > 0, 1)}


def _turn(case: Case, caller: _Caller) -> dict[str, behaviour.Ratio]:
    ended = case.span[0]
    for sounded in caller.play(case.samples[: to_samples(ended + _REPLY_WITHIN_S)], ended + _REPLY_WITHIN_S):
        if sounded and caller.time > ended:
            return {"turns_taken": (1, 1), "response_latency_s": (max(0, caller.since(ended)), 1)}
    return {"turns_taken": (0, 1)}


def _gets_it_talking(case: Case, asked_until: float, caller: _Caller) -> bool:
    """A reply that would soon end anyway could show neither a stop nor a talking on."""
    assert case.playback_from is not None
    deque(caller.play(case.samples[: to_samples(asked_until)]), maxlen=0)
    quiet = case.samples[to_samples(case.playback_from) : to_samples(max(0, case.span[0] - _LEAD_S))]
    tail = case.samples[to_samples(caller.time) : to_samples(case.playback_from)]
    room = np.concatenate([tail, np.resize(quiet, to_samples(2 * _REPLY_WITHIN_S))])
    sounding_s, words = 0.0, 0
    for sounded in caller.play(room[: to_samples(2 * _REPLY_WITHIN_S)]):
        # A word of the question that is recognised late must not pass for the overlap.
        earlier, words = words, sum(message["type"] == "user" for message in caller.messages)
        sounding_s = sounding_s + STEP_S if sounded and words == earlier else 0
        if sounding_s >= _HEARD_FIRST_S and caller.player.samples_waiting >= _LEFT_TO_SAY_S * SAMPLE_RATE:
            return True
        if not sounded and caller.time > asked_until + _REPLY_WITHIN_S:
            break
    return False


def _overlap(case: Case, onset: float, caller: _Caller) -> dict[str, behaviour.Ratio]:
    start, end = case.span
    first, dropped = max(0, start - _LEAD_S), caller.player.clauses_dropped
    seconds = end + _GRACE_S - first
    for _ in caller.play(case.samples[to_samples(first) :][: to_samples(seconds)], seconds):
        if caller.player.clauses_dropped > dropped and not caller.player.in_flight:
            break
    was_cut = caller.player.clauses_dropped > dropped
    if case.kind != "request":
        return {f"talks_through_{case.kind}": (not was_cut, 1)}
    stopped, latency = was_cut and not caller.player.in_flight, caller.since(onset)
    return {
        "requests_stop_it": (stopped, 1),
        "requests_stop_it_in_time": (stopped and latency <= _QUICK_STOP_S, 1),
        "stop_latency_s": (latency if stopped else 0, stopped),
    }


def speaking_report(outcomes: Iterable[Outcome]) -> dict[str, Any]:
    """Each figure with its interval, how many cases were left out and why, and what happened in each."""
    found = list(outcomes)
    report: dict[str, Any] = {}
    if ratios := [one.ratios for one in found if not one.left_out]:
        cases = behaviour.case_counts(ratios)
        figures = with_unseen_cases(behaviour.pooled(ratios, resampling_weights(len(ratios))), cases, is_baseline=False)
        report |= estimates(figures, cases)
    if left_out := Counter(one.left_out for one in found if one.left_out):
        report["cases_left_out"] = dict(left_out)
    return report | {"cases": list(map(asdict, found))}
