"""Which probes to ask at each step of a scene, and the right answers.

Every question is asked all over the scene, not only where the labelled path would ask it. A model that hesitates
for one step is then still in a situation that it knows. Each heuristic has a switch in `TargetSteps`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from turncue.audio.spans import within
from turncue.core.clock import step_ends
from turncue.core.states import PROBE_COUNT, State, probe
from turncue.corpus.rules import first_match
from turncue.corpus.schema import Label
from turncue.turnfsm.config import TargetSchedule, TargetSteps
from turncue.turnfsm.data.timeline import Turn

_ANSWER_LAG_S = 0.03  # a step answers for the moment this long before its end
_DECISIVE_S, _BRIEF_HOLD_S = 1.0, 0.6  # from the start of a pause
_PATH_WAIT_S = 0.16  # the soonest that the state machine ends a turn
_BACKCHANNEL_WEIGHT, _UNADDRESSED_WEIGHT, _CUT_WEIGHT = 2.5, 1.5, 0.3
_WORD_IS_BACKCHANNEL = 0.4
_MEMORY_S, _OVERLAP_MEMORY_S = 3.0, 0.8  # how long a turn that is over still counts, for its verdict and over the agent
_INTENT_S, _INTENT_MARGIN_S = 0.55, 0.25

Answer = Mapping[State, float | np.ndarray]


class LabelTarget(NamedTuple):
    ends_turn: bool | None  # at its last pause; None if unknown
    verdict: State  # after Submit
    over_agent: State  # after Listen, during playback


_BY_LABEL = {
    Label.COMPLETE: LabelTarget(True, State.ACCEPT, State.INTERRUPT),
    Label.RESPONSE: LabelTarget(True, State.ACCEPT, State.INTERRUPT),
    Label.INCOMPLETE: LabelTarget(False, State.ACCEPT, State.INTERRUPT),
    Label.INTERRUPTION: LabelTarget(False, State.ACCEPT, State.INTERRUPT),
    Label.HOLDS: LabelTarget(None, State.ACCEPT, State.INTERRUPT),
    Label.BACKCHANNEL: LabelTarget(True, State.ACCEPT, State.BACKCHANNEL),
    Label.NOT_ADDRESSED: LabelTarget(True, State.REJECT_UNADDRESSED, State.SUBMIT),
}


@dataclass(frozen=True)
class Targets:
    """By step and probe: the distribution over next states, how often to ask, and how much the answer counts."""

    answers: np.ndarray
    sampling_rate: np.ndarray
    weight: np.ndarray

    def set(self, where: np.ndarray, asked: int, answer: Answer, rate: float, weight: float | np.ndarray = 1) -> None:
        self.answers[where, asked] = 0
        for state, share in answer.items():
            self.answers[where, asked, state] = np.broadcast_to(share, where.shape)[where]
        self.sampling_rate[where, asked], self.weight[where, asked] = rate, np.broadcast_to(weight, where.shape)[where]

    def as_heard(self, step_weights: np.ndarray) -> "Targets":
        """Without the steps that the network sleeps through."""
        heard = step_weights > 0
        return Targets(self.answers[heard], self.sampling_rate[heard], (self.weight * step_weights[:, None])[heard])

    def draw(self, rng: Generator) -> tuple[np.ndarray, ...]:
        """The steps and probes to ask this time. Neighbouring steps are much alike, so a sample is enough."""
        return np.nonzero(rng.random(self.sampling_rate.shape) < self.sampling_rate)


def targets_for(turns: list[Turn], steps: int, config: TargetSchedule, hold_weight: float = 1) -> Targets:
    times, shape, on = step_ends(steps) - _ANSWER_LAG_S, (steps, PROBE_COUNT), config.targets
    targets = Targets(np.zeros((*shape, len(State)), np.float32), np.zeros(shape), np.zeros(shape, np.float32))
    _set_no_speech(targets, times <= turns[0].start, turns[0].playback)
    for turn, region in _with_regions(turns, times):
        if not turn.label.is_speech:
            _set_no_speech(targets, region, turn.playback)
            continue
        _set_voice(targets, turn, times, region, on)
        if not turn.is_excerpt:
            _set_completeness(targets, turn, times, region, config, hold_weight if on.balance_holds else 1)
        _set_verdict(targets, turn, times, region, on)
        forgotten = times > turn.end + _OVERLAP_MEMORY_S
        if turn.playback:
            _set_overlap(targets, turn, times, region & ~forgotten, on)
        if on.forget_ended_turns:  # a turn that is over says nothing about what is next heard over the agent
            targets.set(region & forgotten, probe(State.LISTEN, playback=True), {State.SUBMIT: 1}, rate=0.15)
        _weigh_source(targets, turn, times, region, config)
    return targets


def _weigh_source(targets: Targets, turn: Turn, times: np.ndarray, region: np.ndarray, config: TargetSchedule) -> None:
    """Sets how much the turn's source has to say about the ends of turns."""
    weight = targets.weight[:, probe(State.LISTEN)]
    weight[region] *= first_match(turn.source, config.pause_weights, 1)
    if after_s := first_match(turn.source, config.pauses_count_after_s, 0):
        weight[region & within(times, [(start, end + after_s) for start, end in turn.spans])] = 0


def labelled_path(turns: list[Turn], steps: int) -> np.ndarray:
    """The one question that the paper asks at each step: Silence, Listen through each turn, and then Submit."""
    times, path = step_ends(steps) - _ANSWER_LAG_S, np.full(steps, probe(State.SILENCE))
    for turn in turns:
        first, last = times.searchsorted([turn.start, turn.end + _PATH_WAIT_S], "right")
        path[first + 1 : last + 1], path[last + 1 : last + 2] = probe(State.LISTEN), probe(State.SUBMIT)
    return path


def keep_to_path(targets: Targets, turns: list[Turn]) -> None:
    """Voice activity is still asked everywhere, because the state machine's timeouts need it."""
    path = labelled_path(turns, len(targets.sampling_rate))
    listening, submitting = path == probe(State.LISTEN), path == probe(State.SUBMIT)
    for asked, on_path in ((probe(State.LISTEN), listening), (probe(State.SUBMIT), submitting)):
        targets.sampling_rate[:, asked] = on_path & (targets.sampling_rate[:, asked] > 0)
    last = np.append(submitting[1:], False)
    targets.answers[listening & ~last, probe(State.LISTEN)] = np.eye(len(State))[State.LISTEN]


def drop_task(targets: Targets, task: Literal["completeness", "rejection"]) -> None:
    """Without the first, a model submits at every pause, as a timer does. Without the second, it accepts all."""
    state, answer = (State.LISTEN, State.SUBMIT) if task == "completeness" else (State.SUBMIT, State.ACCEPT)
    targets.set(np.ones(len(targets.sampling_rate), bool), probe(state), {answer: 1}, rate=0.05)


def _with_regions(turns: list[Turn], times: np.ndarray) -> Iterator[tuple[Turn, np.ndarray]]:
    """A turn's steps run until the next turn starts."""
    for turn, until in zip(turns, [turn.start for turn in turns[1:]] + [np.inf], strict=True):
        yield turn, within(times, [(turn.start, until)])


def _target_of(turn: Turn, playback: bool, on: TargetSteps) -> LabelTarget:
    return _BY_LABEL[Label.NOT_ADDRESSED if on.far_field_unaddressed and turn.distant and playback else turn.label]


def _either_way(state: State, playback: bool) -> list[tuple[int, float]]:
    """The probes, each with its share of the asking. Speech and noise over the agent would be the same without it."""
    return [(probe(state), 0.5), (probe(state, playback=True), 0.5)] if playback else [(probe(state), 1)]


def _set_no_speech(targets: Targets, where: np.ndarray, playback: bool) -> None:
    """Noise may be passed over; if it has opened a turn, that turn should be submitted and rejected."""
    targets.set(where, probe(State.LISTEN, playback), {State.SUBMIT: 1}, rate=0.2, weight=0.5)
    for asked, share in _either_way(State.SILENCE, playback):
        targets.set(where, asked, {State.SILENCE: 1}, rate=0.6 * share)
    for asked, share in _either_way(State.SUBMIT, playback):
        targets.set(where, asked, {State.REJECT: 1}, rate=0.4 * share)


def _set_voice(targets: Targets, turn: Turn, times: np.ndarray, region: np.ndarray, on: TargetSteps) -> None:
    speech = within(times, turn.spans)
    near_edge = within(times, [(edge - 0.08, edge + 0.2) for span in turn.spans for edge in span])
    for asked, share in _either_way(State.SILENCE, turn.playback):
        targets.set(region, asked, {State.LISTEN: speech, State.SILENCE: ~speech}, rate=0.25 * share, weight=0.7)
        if on.voice_edges:
            targets.sampling_rate[region & near_edge, asked] = 0.8 * share


def _set_completeness(
    targets: Targets, turn: Turn, times: np.ndarray, region: np.ndarray, config: TargetSchedule, hold_weight: float
) -> None:
    asked, on, ends_turn = probe(State.LISTEN), config.targets, _BY_LABEL[turn.label].ends_turn
    targets.set(within(times, turn.spans), asked, {State.LISTEN: 1}, rate=0.2)
    resumes = [start for start, _ in turn.spans[1:]] + [np.inf]
    for index, ((_, end), resume, score) in enumerate(zip(turn.spans, resumes, turn.teacher, strict=True)):
        is_last = resume == np.inf
        ended: float | np.ndarray = 1.0 if is_last and ends_turn else 0.0
        if on.teacher_only_holds and ends_turn is None and config.teacher_weight and score is not None:
            ended = score  # with no ends to set them against, a source's holds would only give the source away
        elif ends_turn is None and is_last:
            continue
        elif score is not None:
            # The teacher hears only the start of a pause, so the label takes over as the silence goes on.
            fade = np.clip((end + 1.2 - times) / 0.8, 0, 1) if on.teacher_fade else 1
            ended = ended + config.teacher_weight * fade * (score - ended)
        # Real holds are mostly brief, more so than the stretched ones here. Early in a pause they count for more.
        bias = np.exp(np.clip(_BRIEF_HOLD_S - (times - end), 0, _BRIEF_HOLD_S)) if on.early_hold_bias else 1
        submit, listen, pause = ended / bias, (1 - ended) * bias, region & within(times, [(end, resume)])
        is_cut = on.discount_cut_pauses and index in turn.cut_short  # nobody really pauses so abruptly
        weight = (submit + listen) * (1 if is_last else _CUT_WEIGHT if is_cut else hold_weight)
        answer = {State.SUBMIT: submit / (submit + listen), State.LISTEN: listen / (submit + listen)}
        targets.set(pause, asked, answer, rate=0.4, weight=weight)
        if on.pause_onset:  # where the decision is made
            targets.set(pause & (times <= end + _DECISIVE_S), asked, answer, rate=1, weight=2 * weight)


def _set_verdict(targets: Targets, turn: Turn, times: np.ndarray, region: np.ndarray, on: TargetSteps) -> None:
    where = region & within(times, [(turn.start + 0.15, turn.end + _MEMORY_S)]) if on.verdict_window else region
    for playback in {False, turn.playback}:
        targets.set(where, probe(State.SUBMIT, playback), {_target_of(turn, playback, on).verdict: 1}, rate=0.15)


def _set_overlap(targets: Targets, turn: Turn, times: np.ndarray, where: np.ndarray, on: TargetSteps) -> None:
    """While the agent speaks, stop it as soon as the user wants the floor, and for nothing else."""
    asked, over, state = probe(State.LISTEN, playback=True), times > turn.end, _target_of(turn, True, on).over_agent
    holds_s = turn.end - turn.start if turn.label is Label.HOLDS else np.inf
    if state is State.SUBMIT:
        weight = _UNADDRESSED_WEIGHT if on.boost_unaddressed else 1  # one wrong step anywhere in it stops the agent
        targets.set(where, asked, {state: over, State.LISTEN: ~over}, rate=0.7, weight=weight)
    elif state is State.BACKCHANNEL:
        weight = _BACKCHANNEL_WEIGHT if on.boost_backchannels else 1  # they are far rarer among the rows than in calls
        targets.set(where, asked, {state: over, State.LISTEN: ~over}, rate=1, weight=weight)
    elif on.ambiguous_words and holds_s < _INTENT_S:
        # Any word might be either. As backchannels are synthetic, a real voice would otherwise always mean a request.
        either = {State.BACKCHANNEL: _WORD_IS_BACKCHANNEL, State.INTERRUPT: 1 - _WORD_IS_BACKCHANNEL}
        targets.set(where & ~over, asked, {State.LISTEN: 1}, rate=0.7)
        targets.set(where & over, asked, either, rate=0.7)
    elif not on.skip_short_holds or holds_s > 2 * _INTENT_S:
        intent = min(turn.intent_time or turn.start + _INTENT_S, turn.end)
        margin_s = _INTENT_MARGIN_S if on.intent_margin else 0
        targets.set(where & (times < intent - margin_s), asked, {State.LISTEN: 1}, rate=1)
        targets.set(where & (times >= intent), asked, {state: 1}, rate=0.15)
        if on.intent_onset:
            targets.sampling_rate[where & within(times, [(intent, intent + 0.6)]), asked] = 1
