"""Which probes to ask at each step of a scene, and the right answers.

Every question is asked all over the scene, not only where the labelled path would ask it. A model that hesitates
for one step is then still in a situation that it knows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from turncue.audio.spans import within
from turncue.clock import step_ends
from turncue.corpus.rules import first_match
from turncue.corpus.schema import Label
from turncue.states import PROBE_COUNT, State, probe
from turncue.training.timeline import Turn

_EVIDENCE_S = 0.03  # a step answers for the moment this long before its end
_DECISIVE_S = 1.0  # the start of a pause, where the decision is made
_BRIEF_HOLD_S = 0.6
_PATH_WAIT_S = 0.16  # the soonest that the state machine ends a turn
_FEEDBACK_WEIGHT = 2.5  # it is far rarer among the rows than in calls
_UNADDRESSED_WEIGHT = 1.5
_WORD_IS_FEEDBACK = 0.4
_CUT_WEIGHT = 0.3  # nobody really pauses so abruptly
_MEMORY_S = 3.0  # how long after a turn its validity may still be asked
_OVERLAP_MEMORY_S = 0.8
_INTENT_S, _INTENT_DOUBT_S = 0.55, 0.25


@dataclass(frozen=True)
class Targets:
    """By step and probe: the distribution over next states, how often to ask, and how much the answer counts."""

    answers: np.ndarray
    chance: np.ndarray
    weight: np.ndarray

    def teach(
        self,
        where: np.ndarray,
        asked: int,
        answer: dict[State, float | np.ndarray],
        chance: float,
        weight: float | np.ndarray = 1,
    ) -> None:
        self.answers[where, asked] = 0
        for state, share in answer.items():
            self.answers[where, asked, state] = np.broadcast_to(share, where.shape)[where]
        self.chance[where, asked], self.weight[where, asked] = chance, np.broadcast_to(weight, where.shape)[where]

    def draw(self, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """The steps and probes to ask this time. Neighbouring steps are much alike, so a sample is enough."""
        steps, probes = np.nonzero(rng.random(self.chance.shape) < self.chance)
        return steps, probes


def targets_for(
    turns: list[Turn],
    steps: int,
    teacher_weight: float,
    hold_weight: float = 1,
    pause_weights: Mapping[str, float] = {},
) -> Targets:
    times, shape = step_ends(steps) - _EVIDENCE_S, (steps, PROBE_COUNT)
    targets = Targets(np.zeros((*shape, len(State)), np.float32), np.zeros(shape), np.zeros(shape, np.float32))
    _teach_nothing_heard(targets, times <= turns[0].start, playback=turns[0].playback)
    for turn, until in zip(turns, [turn.start for turn in turns[1:]] + [np.inf], strict=True):
        region = within(times, [(turn.start, until)])
        if not turn.label.is_speech:
            _teach_nothing_heard(targets, region, turn.playback)
            continue
        remembered = region & (times <= turn.end + _MEMORY_S)
        _teach_voice(targets, turn, times, region)
        if turn.teaches_ends:
            _teach_completeness(targets, turn, times, region, teacher_weight, hold_weight)
        targets.weight[region, probe(State.LISTEN)] *= first_match(turn.source, pause_weights, 1)
        _teach_validity(targets, turn, times, remembered)
        if turn.playback:
            _teach_overlap(targets, turn, times, region)
        # A turn that is over says nothing about what is next heard over the agent.
        forgotten = region & (times > turn.end + _OVERLAP_MEMORY_S)
        targets.teach(forgotten, probe(State.LISTEN, playback=True), {State.SUBMIT: 1}, chance=0.15)
    return targets


def labelled_path(turns: list[Turn], steps: int) -> np.ndarray:
    """The one question that the paper asks at each step: Silence, Listen through each turn, and then Submit."""
    times, path = step_ends(steps) - _EVIDENCE_S, np.full(steps, probe(State.SILENCE))
    for turn in turns:
        first, last = times.searchsorted([turn.start, turn.end + _PATH_WAIT_S], "right")
        path[first + 1 : last + 1], path[last + 1 : last + 2] = probe(State.LISTEN), probe(State.SUBMIT)
    return path


def keep_to_path(targets: Targets, turns: list[Turn]) -> None:
    """Voice activity is still asked everywhere, because the state machine's timeouts need it."""
    path = labelled_path(turns, len(targets.chance))
    listening, submitting = path == probe(State.LISTEN), path == probe(State.SUBMIT)
    for asked, on_path in ((probe(State.LISTEN), listening), (probe(State.SUBMIT), submitting)):
        targets.chance[:, asked] = on_path & (targets.chance[:, asked] > 0)
    last = np.append(submitting[1:], False)
    targets.answers[listening & ~last, probe(State.LISTEN)] = np.eye(len(State))[State.LISTEN]


def drop_task(targets: Targets, task: Literal["completeness", "rejection"]) -> None:
    """Without the first, a model submits at every pause, as a timer does. Without the second, it accepts all."""
    state, answer = (State.LISTEN, State.SUBMIT) if task == "completeness" else (State.SUBMIT, State.ACCEPT)
    targets.teach(np.ones(len(targets.chance), bool), probe(state), {answer: 1}, chance=0.05)


def _teach_nothing_heard(targets: Targets, where: np.ndarray, playback: bool) -> None:
    """Noise may be passed over; if it has opened a turn, that turn should be submitted and rejected."""
    targets.teach(where, probe(State.SILENCE, playback), {State.SILENCE: 1}, chance=0.6)
    targets.teach(where, probe(State.LISTEN, playback), {State.SUBMIT: 1}, chance=0.2, weight=0.5)
    targets.teach(where, probe(State.SUBMIT, playback), {State.REJECT: 1}, chance=0.4)


def _teach_voice(targets: Targets, turn: Turn, times: np.ndarray, region: np.ndarray) -> None:
    speech, asked = within(times, turn.spans), probe(State.SILENCE, turn.playback)
    near_edge = within(times, [(edge - 0.08, edge + 0.2) for span in turn.spans for edge in span])
    for where, chance in ((region, 0.25), (region & near_edge, 0.8)):
        targets.teach(where, asked, {State.LISTEN: speech, State.SILENCE: ~speech}, chance, weight=0.7)


def _teach_completeness(
    targets: Targets, turn: Turn, times: np.ndarray, region: np.ndarray, teacher_weight: float, hold_weight: float
) -> None:
    asked = probe(State.LISTEN)
    targets.teach(within(times, turn.spans), asked, {State.LISTEN: 1}, chance=0.2)
    resumes = [start for start, _ in turn.spans[1:]] + [np.inf]
    for index, ((_, end), resume, score) in enumerate(zip(turn.spans, resumes, turn.teacher, strict=True)):
        is_last, has_teacher = resume == np.inf, bool(teacher_weight)
        ended: float | np.ndarray = float(is_last and not turn.label.is_unfinished)
        if turn.label is Label.HOLDS and has_teacher and score is not None:
            # With no ends to set them against, this source's holds would only teach the model to know the source.
            ended = score
        elif turn.label is Label.HOLDS and is_last:
            continue
        elif score is not None:
            # The teacher hears only the start of a pause, so the label takes over as the silence goes on.
            ended = ended + teacher_weight * np.clip((end + 1.2 - times) / 0.8, 0, 1) * (score - ended)
        pause = region & within(times, [(end, resume)])
        # Real holds are mostly brief, more so than the stretched ones here. Early in a pause they count for more.
        tilt = np.exp(np.clip(_BRIEF_HOLD_S - (times - end), 0, _BRIEF_HOLD_S))
        submit, listen = ended / tilt, (1 - ended) * tilt
        weight = (submit + listen) * (1 if is_last else _CUT_WEIGHT if index in turn.cut_short else hold_weight)
        answer = {State.SUBMIT: submit / (submit + listen), State.LISTEN: listen / (submit + listen)}
        targets.teach(pause, asked, answer, chance=0.4, weight=weight)
        targets.teach(pause & (times <= end + _DECISIVE_S), asked, answer, chance=1, weight=2 * weight)


def _teach_validity(targets: Targets, turn: Turn, times: np.ndarray, where: np.ndarray) -> None:
    for playback in {False, turn.playback}:
        unaddressed = turn.label is Label.NOT_ADDRESSED or (turn.distant and playback)
        answer: dict[State, float | np.ndarray] = {State.REJECT_UNADDRESSED if unaddressed else State.ACCEPT: 1}
        targets.teach(where & (times > turn.start + 0.15), probe(State.SUBMIT, playback), answer, chance=0.15)


def _teach_overlap(targets: Targets, turn: Turn, times: np.ndarray, where: np.ndarray) -> None:
    """While the agent speaks, stop it as soon as the user wants the floor, and for nothing else."""
    asked, over = probe(State.LISTEN, playback=True), times > turn.end
    where = where & (times <= turn.end + _OVERLAP_MEMORY_S)
    if turn.distant or turn.label is Label.NOT_ADDRESSED:
        # One wrong step anywhere in it stops the agent.
        targets.teach(where, asked, {State.SUBMIT: over, State.LISTEN: ~over}, chance=0.7, weight=_UNADDRESSED_WEIGHT)
    elif turn.label is Label.BACKCHANNEL:
        targets.teach(where, asked, {State.BACKCHANNEL: over, State.LISTEN: ~over}, 1, _FEEDBACK_WEIGHT)
    elif turn.label is Label.HOLDS and turn.end - turn.start < _INTENT_S:
        # Any word might be either. Untaught, a real voice would always mean a request, as feedback is synthetic.
        answer = {State.BACKCHANNEL: _WORD_IS_FEEDBACK * over, State.INTERRUPT: (1 - _WORD_IS_FEEDBACK) * over}
        targets.teach(where, asked, {**answer, State.LISTEN: ~over}, chance=0.7)
    elif turn.label is not Label.HOLDS or turn.end - turn.start > 2 * _INTENT_S:
        intent = min(turn.intent_time or turn.start + _INTENT_S, turn.end)
        targets.teach(where & (times < intent - _INTENT_DOUBT_S), asked, {State.LISTEN: 1}, chance=1)
        targets.teach(where & (times >= intent), asked, {State.INTERRUPT: 1}, chance=0.15)
        targets.teach(where & within(times, [(intent, intent + 0.6)]), asked, {State.INTERRUPT: 1}, chance=1)
