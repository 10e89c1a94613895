"""Each ablation streams what it trains, and differs from the method in the way that its name says."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from support.tiny import WINDOW, language_model, turnfsm
from turncue.bundle import read_manifest
from turncue.core.states import State, probe
from turncue.corpus.schema import Label
from turncue.pretrained.memory import Memory
from turncue.streaming.engine import OnnxEngine
from turncue.turnfsm.config import StateConfig
from turncue.turnfsm.data.targets import drop_task, keep_to_path, labelled_path, targets_for
from turncue.turnfsm.data.timeline import Turn
from turncue.turnfsm.weights import save_bundle

STEPS = 3 * WINDOW
TURNS = [Turn(Label.COMPLETE, [(0.5, 1.0), (1.4, 2.0)], [None, None], False)]


@torch.no_grad()
def trained_pass(model, audio, path):
    features = model.encoder(model.log_mel(audio))
    probes, steps = torch.arange(3).repeat(STEPS)[None], torch.arange(STEPS).repeat_interleave(3)[None]
    logits = model.predictor(features, probes, steps, Memory.empty(features), torch.tensor([path]))
    return logits.softmax(-1).reshape(STEPS, 3, -1).numpy()


@pytest.mark.parametrize("states", ["heads", "in_context"])
def test_the_exported_step_matches_training_along_the_path_that_it_took(states, tmp_path):
    model = turnfsm(states=states)
    audio = torch.rand(STEPS, 1) ** 3 * torch.randn(STEPS, 1280) / 4
    save_bundle(model, tmp_path, "float32", audio)
    engine = OnnxEngine(tmp_path, read_manifest(tmp_path).state, 1)
    slots, path, streamed = np.array([engine.slots.acquire()]), [0], []
    for step in audio.numpy():
        streamed.append(engine.step(slots, step[None], np.arange(3)[None])[0])
        path.append(probe(State(streamed[-1][path[-1]].argmax())))
    assert len(set(path)) > 1
    np.testing.assert_allclose(streamed, trained_pass(model, audio.reshape(1, -1), path[:-1]), atol=1e-4)


@pytest.mark.parametrize(("states", "sees_path"), [("probes", False), ("in_context", True)])
def test_only_without_the_mask_do_earlier_states_matter(states, sees_path):
    model, audio = turnfsm(states=states), torch.randn(1, STEPS * 1280) / 8
    silent, listening = (trained_pass(model, audio, [state] * (STEPS - 1) + [0])[-1] for state in (0, 1))
    assert (np.abs(silent - listening).max() > 1e-3) == sees_path


def test_heads_large_enough_for_int8_export(tmp_path):
    model = turnfsm(lm=language_model(hidden_size=192), states="heads")
    save_bundle(model, tmp_path, "int8", torch.randn(1, 1280))
    assert "predictor.head.linear.codes" in load_file(tmp_path / "weights.safetensors")


def test_the_single_path_teaches_one_step_to_submit_and_one_verdict():
    targets = targets_for(TURNS, 60, StateConfig())
    keep_to_path(targets, TURNS)
    asked = targets.answers * targets.sampling_rate[..., None]
    ((submits,), (accepts,)) = (asked[:, probe(a), b].nonzero()[0] for a, b in [(State.LISTEN, 3), (State.SUBMIT, 4)])
    assert 2.1 < (submits + 1) * 0.08 < 2.3
    assert accepts == submits + 1
    assert labelled_path(TURNS, 60)[submits : submits + 3].tolist() == [1, 2, 0]


def test_a_dropped_task_teaches_the_same_answer_everywhere():
    targets = targets_for(TURNS, 60, StateConfig())
    drop_task(targets, "completeness")
    assert targets.answers[:, probe(State.LISTEN), State.SUBMIT].all()
    assert not targets.answers[:, probe(State.SUBMIT), State.ACCEPT].all()
