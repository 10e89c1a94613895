"""Each heuristic, switched off, changes what it says and nothing else."""

import numpy as np
import pytest

from turncue.audio.spans import within
from turncue.core.clock import step_ends
from turncue.core.states import State, probe
from turncue.corpus.schema import Label
from turncue.turnfsm.config import DistilConfig, StateConfig, TargetSteps
from turncue.turnfsm.data.targets import targets_for
from turncue.turnfsm.data.timeline import Turn

STEPS = 600
SCENE = [
    Turn(Label.COMPLETE, [(1, 2), (2.5, 3), (4, 5)], [None, None, 0.2], False, cut_short=(0,)),
    Turn(Label.HOLDS, [(10, 12)], [0.8], False),
    Turn(Label.BACKCHANNEL, [(14, 14.5)], [None], True, is_excerpt=True),
    Turn(Label.NOT_ADDRESSED, [(16, 17)], [None], True, is_excerpt=True),
    Turn(Label.COMPLETE, [(19, 21)], [None], True, distant=True, is_excerpt=True),
    Turn(Label.HOLDS, [(23, 23.4)], [None], True, is_excerpt=True),
    Turn(Label.HOLDS, [(25, 25.9)], [None], True, is_excerpt=True),
    Turn(Label.COMPLETE, [(28, 31)], [None], True, intent_time=29, is_excerpt=True),
    Turn(Label.NOISE, [(33, 34)], [None], True),
]
SPEECH = SCENE[:-1]
VOICE, VERDICT = ([probe(state), probe(state, playback=True)] for state in (State.SILENCE, State.SUBMIT))
END, OVERLAP = [probe(State.LISTEN)], [probe(State.LISTEN, playback=True)]
ALL = {"answers", "sampling_rate", "weight"}
EDGES = [(edge - 0.08, edge + 0.2) for turn in SPEECH for span in turn.spans for edge in span]
PAUSE_STARTS = [(2, 2.5), (3, 4), (5, 6), (12, 13)]

# By step: the arrays, probes and times that may change; and at one time, the sampling rate, weight and answer when off.
CHANGES = {
    "voice_edges": ({"sampling_rate"}, VOICE, EDGES, 1.1, (0.25, 0.7, {State.LISTEN: 1})),
    "teacher_only_holds": (ALL, END, [(12, 14)], 13.5, (0, 0, {})),
    "teacher_fade": ({"answers", "weight"}, END, [(5.4, 10)], 9, (0.4, 1, {State.SUBMIT: 0.6, State.LISTEN: 0.4})),
    "early_hold_bias": (
        {"answers", "weight"},
        END,
        [(start, start + 0.6) for start, _ in PAUSE_STARTS],
        12.1,
        (1, 2, {State.SUBMIT: 0.8, State.LISTEN: 0.2}),
    ),
    "pause_onset": ({"sampling_rate", "weight"}, END, PAUSE_STARTS, 3.8, (0.4, 3, {State.LISTEN: 1})),
    "balance_holds": ({"weight"}, END, [(3, 4)], 3.8, (1, 2, {State.LISTEN: 1})),
    "discount_cut_pauses": ({"weight"}, END, [(2, 2.5)], 2.2, (1, 6 * np.exp(0.39), {State.LISTEN: 1})),
    "verdict_window": (
        ALL,
        VERDICT,
        [(8, 10), *((turn.start, turn.start + 0.15) for turn in SPEECH)],
        9,
        (0.15, 1, {State.ACCEPT: 1}),
    ),
    "far_field_unaddressed": (ALL, OVERLAP + VERDICT[1:], [(19, 23)], 20.5, (0.15, 1, {State.INTERRUPT: 1})),
    "boost_unaddressed": ({"weight"}, OVERLAP, [(16, 17.8), (19, 21.8)], 17.3, (0.7, 1, {State.SUBMIT: 1})),
    "boost_backchannels": ({"weight"}, OVERLAP, [(14, 15.3)], 14.8, (1, 1, {State.BACKCHANNEL: 1})),
    "ambiguous_words": (ALL, OVERLAP, [(23, 24.2)], 23.7, (0, 0, {})),
    "skip_short_holds": (ALL, OVERLAP, [(25, 26.7)], 25.8, (1, 1, {State.INTERRUPT: 1})),
    "intent_margin": (ALL, OVERLAP, [(28.75, 29)], 28.9, (1, 1, {State.LISTEN: 1})),
    "intent_onset": ({"sampling_rate"}, OVERLAP, [(29, 29.6)], 29.3, (0.15, 1, {State.INTERRUPT: 1})),
    "forget_ended_turns": (
        ALL,
        OVERLAP,
        [(turn.end + 0.8, following.start) for turn, following in zip(SPEECH, SCENE[1:], strict=True)],
        32.5,
        (0, 0, {}),
    ),
}


def targets_with(**steps):
    return targets_for(SCENE, STEPS, StateConfig(teacher_weight=0.5, targets=steps), hold_weight=3)


@pytest.mark.parametrize("step", TargetSteps.model_fields)
def test_a_step_switched_off_changes_what_it_says_and_nothing_else(step):
    arrays, probes, spans, at_s, (rate, weight, answer) = CHANGES[step]
    on, off, times = targets_with(), targets_with(**{step: False}), step_ends(STEPS) - 0.03
    allowed = np.zeros(on.weight.shape, bool)
    allowed[np.ix_(within(times, spans), probes)] = True
    cell, changed_there = (np.abs(times - at_s).argmin(), probes[0]), False
    for name in ALL:
        changed = (getattr(on, name) != getattr(off, name)).reshape(*allowed.shape, -1).any(-1)
        assert not changed[~allowed].any() if name in arrays else not changed.any(), name
        changed_there |= changed[cell]
    assert changed_there
    assert (off.sampling_rate[cell], off.weight[cell]) == pytest.approx((rate, weight))
    assert off.answers[cell].tolist() == pytest.approx([answer.get(state, 0) for state in State])


def test_a_source_can_count_for_less_and_only_late_in_its_pauses():
    turns = [
        Turn(Label.COMPLETE, [(1, 2), (3.5, 4)], [None, None], False, source="Synthetic-piper"),
        Turn(Label.COMPLETE, [(7, 8)], [None], False, source="calls"),
    ]
    config = DistilConfig(pause_weights={"synthetic*": 0.5}, pauses_count_after_s={"synthetic*": 0.6})
    plain, weighed = targets_for(turns, 130, DistilConfig()), targets_for(turns, 130, config)
    times = step_ends(130) - 0.03
    factors = np.ones(plain.weight.shape)
    factors[within(times, [(1, 7)]), END] = 0
    factors[within(times, [(2.6, 3.5), (4.6, 7)]), END] = 0.5
    assert plain.weight[:, END].all()
    np.testing.assert_allclose(weighed.weight, factors * plain.weight)


@pytest.mark.parametrize("is_on", [True, False])
@pytest.mark.parametrize("label", [label for label in Label if label is not Label.IMPULSE_RESPONSE])
def test_every_label_has_targets_that_are_distributions(label, is_on):
    config = StateConfig(targets=dict.fromkeys(TargetSteps.model_fields, is_on))
    targets = targets_for([Turn(label, [(0.5, 1.5), (2, 3)], [0.3, None], True)], 80, config)
    assert targets.sampling_rate[:, OVERLAP].any()
    np.testing.assert_allclose(targets.answers.sum(-1)[targets.sampling_rate > 0], 1, rtol=1e-6)


def test_what_is_heard_over_the_agent_also_teaches_speech_from_noise_for_when_it_is_silent():
    targets, times = targets_for(SCENE, STEPS, StateConfig()), step_ends(STEPS)

    def taught(time, state):
        step = times.searchsorted(time)
        assert targets.sampling_rate[step, probe(state)] > 0
        return State(targets.answers[step, probe(state)].argmax())

    assert (taught(20, State.SILENCE), taught(20, State.SUBMIT)) == (State.LISTEN, State.ACCEPT)  # far-field talk
    assert (taught(33.5, State.SILENCE), taught(33.5, State.SUBMIT)) == (State.SILENCE, State.REJECT)
