"""Training hears what a stream's gate passes."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from turncue import Detector
from turncue.audio.effects import at_level, coloured_noise
from turncue.audio.spans import within
from turncue.bundle.policy import SleepConfig, default_policies
from turncue.core.clock import STEP_S, step_ends
from turncue.core.states import QUESTIONS, State, probe
from turncue.corpus.pools import Surroundings
from turncue.corpus.schema import Label
from turncue.turnfsm.config import StateConfig
from turncue.turnfsm.data.scene_config import SceneConfig
from turncue.turnfsm.data.scenes import compose
from turncue.turnfsm.data.store import Scene, SceneStore, write_scenes
from turncue.turnfsm.data.targets import targets_for
from turncue.turnfsm.data.timeline import Turn
from turncue.turnfsm.data.waking import right_answers, through_the_gate
from turncue.turnfsm.objectives.state_prediction import ProbedScenes

# A turn with a hold of 2 s, which its teacher takes for an end, and then a noise.
TURN = Turn(Label.COMPLETE, [(4.0, 5.0), (7.0, 8.0)], [1.0, 1.0], False)
NOISE = Turn(Label.NOISE, [(14.0, 14.5)], [None], False)


@pytest.fixture(scope="module")
def scene():
    samples = at_level(coloured_noise(np.random.default_rng(0), 20 * 16000, 0), -60)
    samples[within(np.arange(len(samples)) / 16000, [*TURN.spans, *NOISE.spans])] *= 30
    return Scene.whole(samples, [TURN, NOISE])


def both_ways(scene, config=SleepConfig()):  # noqa: B008 - it is frozen
    """As heard by a network that is right, and by one that is in doubt."""
    return [through_the_gate(scene, config, np.random.default_rng(seed)) for seed in (0, 2)]


def given_to_the_engine(scene, config):
    """By a real stream, whose network gives the right answers."""
    detector, given = Detector.load(), []
    detector.manifest = detector.manifest.model_copy(update={"sleep": config, "thresholds": default_policies()})

    def answer(slots, audio, probes):
        given.append(audio[0].copy())
        probabilities = np.zeros((1, len(QUESTIONS), len(State)), np.float32)
        probabilities[0, probe(State.SILENCE), State.LISTEN], probabilities[0, probe(State.LISTEN), State.SUBMIT] = now
        return probabilities

    detector.engine.step = answer
    with detector.stream() as stream:
        for step, now in zip(scene.array, right_answers(scene.turns, len(scene.array)), strict=True):  # noqa: B007
            stream.push(step)
    return np.array(given) * 32768


@pytest.mark.parametrize("config", [SleepConfig(), SleepConfig(steps_before=0), SleepConfig(max_pause_s=0.2)])
def test_a_scene_keeps_exactly_the_steps_that_a_stream_gives_its_engine(sample_rows, config):
    around, rng = Surroundings([row for row in sample_rows if row.label is Label.NOISE], []), np.random.default_rng(0)
    sparse = SceneConfig(long_lead_share=0.5)
    made = [*compose(sample_rows[:20], around, sparse, rng), *compose(sample_rows, around, sparse, rng, overlap_s=40)]
    kept = whole = 0
    for scene in (Scene.whole(*parts) for parts in made):
        right, in_doubt = both_ways(scene, config)
        np.testing.assert_array_equal(right.array, given_to_the_engine(scene, config))
        assert (in_doubt.step_weights >= right.step_weights).all()
        kept, whole = kept + len(right.array), whole + len(scene.array)
    assert kept < 0.9 * whole


def test_holds_survive_and_so_does_the_silence_around_every_sound(scene):
    times = step_ends(len(scene.array))
    for heard in both_ways(scene):
        assert (heard.step_weights[within(times, [(3.8, 8.7), (13.8, 14.75)])] == 1).all()
        assert not heard.step_weights[within(times, [(0.4, 3.7), (11.2, 13.7), (17.7, 20)])].any()


def test_a_long_silence_counts_as_much_after_an_end_or_a_noise_as_in_a_hold(scene):
    rng = np.random.default_rng(0)
    mean = np.mean([through_the_gate(scene, SleepConfig(), rng).step_weights for _ in range(200)], axis=0)
    pauses = [(end, end + 2) for _, end in (*TURN.spans, *NOISE.spans)]
    assert mean[within(step_ends(len(mean)), pauses)] == pytest.approx(1, abs=0.15)


def test_each_step_that_is_left_is_trained_on_its_own_targets(scene, tmp_path):
    heard, config = both_ways(scene)[1], StateConfig()
    places = np.flatnonzero(heard.step_weights)
    assert sum(later - step > 1 for step, later in pairwise(places)) == 2
    # In place of features, each step holds its place on the turns' clock.
    write_scenes([heard._replace(array=places[:, None].repeat(2, 1).astype(np.float32))], tmp_path / "train.arrow")
    example = ProbedScenes(SceneStore([tmp_path / "train.arrow"]), config, 0).make(0, np.random.default_rng(0))
    steps, probes = example["features"][2 * example["probe_steps"], 0].long().numpy(), example["probes"].numpy()
    whole = targets_for(scene.turns, len(scene.array), config)
    expected = whole.answers[steps, probes] * (whole.weight[steps, probes] * heard.step_weights[steps])[:, None]
    torch.testing.assert_close(example["answers"], torch.from_numpy(expected))
    in_noise = example["answers"][steps * STEP_S > NOISE.start]
    assert set(in_noise.argmax(1).tolist()) == {State.SILENCE, State.SUBMIT, State.REJECT}
