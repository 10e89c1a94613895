"""The state machine: from each step's probabilities to events. Evaluation, the library and the server all use it."""

from dataclasses import dataclass, field

from turncue.bundle.policy import AnswerPolicy, Policy
from turncue.core.clock import STEP_S
from turncue.core.states import State
from turncue.streaming import barge_in
from turncue.streaming.barge_in import Talker
from turncue.streaming.events import Event, EventType, FrameProbabilities, Reason

_SLACK_S = 1e-6


@dataclass(slots=True)
class _Turn:
    start: float
    end: float
    longest_pause_s: float = 0.0
    ending: bool = False
    overlapped: bool = False  # some of its speech fell during playback
    interrupted: bool = False
    # The best seen at any pause, so that a door slamming after a request does not turn it into noise.
    validity: float = 0.0
    talker: Talker = field(default_factory=Talker)


class TurnMachine:
    def __init__(self, policy: Policy) -> None:
        self.follow(policy)
        self.state = State.START
        self._turn: _Turn | None = None
        self._number = 0
        self._probabilities = FrameProbabilities(0, 0, 0, 0, 0, 0)
        self._time = 0.0
        self._user_power = barge_in.power_of(policy.barge_in.usual_level_db)
        self.transcript: str | None = None

    def follow(self, policy: Policy, answer: AnswerPolicy | None = None, keep_answer: bool = False) -> None:
        """`answer` holds while the agent listens, and until the next `turn_end` unless it is kept."""
        self.policy, self.answer, self._keeps_answer = policy, answer, keep_answer
        self._listening = answer.over(policy) if answer else policy

    @property
    def in_turn(self) -> bool:
        return self._turn is not None

    def in_overlap(self, playback: bool) -> bool:
        """Whether speech now would be talking over the agent. This is the playback state that the probes carry."""
        if (turn := self._turn) is None:
            return playback
        return turn.overlapped and not turn.interrupted and (playback or not self._since(turn.talker.echo_until, 0))

    def step(self, time: float, probabilities: FrameProbabilities, playback: bool = False) -> list[Event]:
        speaking, in_overlap, turn = probabilities.p_speech >= self.policy.speech, self.in_overlap(playback), self._turn
        self._time, self._probabilities = time, probabilities
        if turn is None:
            self.state = State.LISTEN if speaking else State.SILENCE
            if not speaking:
                return []
            self._number += 1
            self._turn = _Turn(round(time - STEP_S, 6), time, overlapped=playback)
            return [self._event("turn_start", probabilities.p_speech)]

        self.state, events = State.LISTEN, []
        if speaking:
            turn.longest_pause_s = max(turn.longest_pause_s, time - STEP_S - turn.end)
            turn.end, turn.overlapped = time, turn.overlapped or playback
            turn.talker = barge_in.after_speech(self.policy.barge_in, turn.talker, probabilities)
            if turn.ending:
                turn.ending = False
                events.append(self._event("turn_resumed", probabilities.p_speech))
        else:
            turn.validity = max(turn.validity, probabilities.p_accept)
        if not in_overlap:
            return events + self._while_listening(turn, speaking)
        if playback:
            return events + self._during_playback(turn, speaking)
        if not speaking and self._since(turn.talker.echo_until, 0):
            events.append(self._finish(State.REJECT, "turn_rejected", 1 - probabilities.p_accept, "not_addressed"))
        return events

    def close(self, time: float, playback: bool = False) -> list[Event]:
        self._time = time
        if self._turn is None:
            return []
        return self._settle_overlap("closed") if self.in_overlap(playback) else [self._submit("closed")]

    def _while_listening(self, turn: _Turn, speaking: bool) -> list[Event]:
        policy, p_end = self._listening, self._probabilities.p_end
        if not speaking and self._is_complete(turn):
            return [self._submit("complete")]
        if overdue := self._overdue(turn, policy.timeout_s):
            return [self._submit(overdue)]
        if not speaking and not turn.ending and p_end >= policy.ending and turn.validity >= policy.accept:
            turn.ending = True
            return [self._event("turn_ending", p_end)]
        return []

    def _is_complete(self, turn: _Turn) -> bool:
        policy, silence_s = self._listening, self._listening.min_silence_s
        if answer := self.answer:
            # Its length says more than its tone: a word is a whole "yes", and one group of digits is not a number.
            if turn.end - turn.start <= answer.brief_s + _SLACK_S and turn.validity >= policy.accept:
                return self._since(turn.end, answer.brief_silence_s)
            silence_s = max(silence_s, answer.pause_factor * turn.longest_pause_s)
        return self._probabilities.p_end >= policy.end and self._since(turn.end, silence_s)

    def _during_playback(self, turn: _Turn, speaking: bool) -> list[Event]:
        policy, probabilities = self.policy, self._probabilities
        turn.talker, p_interrupt = barge_in.after_overlap(
            policy.barge_in, turn.talker, probabilities, time=self._time, speaking=speaking, user_power=self._user_power
        )
        talks_on = speaking and turn.talker.barge_in_s >= policy.insist_s - STEP_S - _SLACK_S
        if p_interrupt >= policy.interrupt or talks_on:
            return [self._interrupt()]
        if barge_in.is_far_field(policy.barge_in, probabilities):  # an early pause in it may have passed for the user's
            turn.validity = min(turn.validity, probabilities.p_accept)
        if probabilities.p_end >= policy.end and self._since(turn.end, policy.backchannel_wait_s):
            return self._settle_overlap("complete")
        overdue = self._overdue(turn, policy.timeout_s)
        return self._settle_overlap(overdue) if overdue else []

    def _since(self, moment: float, seconds: float) -> bool:
        return self._time - moment >= seconds - _SLACK_S

    def _overdue(self, turn: _Turn, timeout_s: float) -> Reason | None:
        if self._since(turn.end, timeout_s):
            return "timeout"
        return "max_length" if self._since(turn.start, self.policy.max_turn_s) else None

    def _interrupt(self) -> Event:
        assert self._turn is not None
        self._turn.interrupted, self.state = True, State.INTERRUPT
        return self._event("interrupt", self._probabilities.p_interrupt)

    def _settle_overlap(self, reason: Reason) -> list[Event]:
        """A turn is over that has not stopped the agent."""
        if not self._is_valid():
            return [self._submit(reason)]
        if self._probabilities.p_backchannel >= self._probabilities.p_interrupt:
            return [self._finish(State.BACKCHANNEL, "backchannel", self._probabilities.p_backchannel)]
        assert self._turn is not None
        # In the quiet after far-field talk the network forgets how it sounded, and may accept it after all.
        if (mean_accept := self._turn.talker.mean_accept) < self.policy.barge_in.mean_accept:
            return [self._finish(State.REJECT, "turn_rejected", 1 - mean_accept, "not_addressed")]
        return [self._interrupt(), self._submit(reason)]

    def _is_valid(self) -> bool:
        turn = self._turn
        assert turn is not None
        least = max(self.policy.accept, self.policy.barge_in.accept if turn.overlapped else 0)
        return turn.interrupted or max(turn.validity, self._probabilities.p_accept) >= least

    def _submit(self, reason: Reason) -> Event:
        """Submit was probed beside Listen, so the verdict is known in the same step."""
        probabilities = self._probabilities
        if self._is_valid():
            assert self._turn is not None
            self._user_power = self._turn.talker.power or self._user_power
            if not self._keeps_answer:
                self.follow(self.policy)
            return self._finish(State.ACCEPT, "turn_end", probabilities.p_end, reason)
        p_reject = 1 - probabilities.p_accept
        cause: Reason = "not_addressed" if probabilities.p_not_addressed > p_reject / 2 else "noise"
        return self._finish(State.REJECT, "turn_rejected", p_reject, cause)

    def _finish(self, state: State, kind: EventType, probability: float, reason: Reason | None = None) -> Event:
        event = self._event(kind, probability, reason)
        self.state, self._turn = state, None
        return event

    def _event(self, kind: EventType, probability: float, reason: Reason | None = None) -> Event:
        assert self._turn is not None
        return Event(
            kind, self._number, self._time, self._turn.start, self._turn.end, probability, reason, self.transcript
        )
