"""Each objective changes the weights that it should, and no others."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, Qwen2Config, WhisperConfig

from turncue.bundle import resolve
from turncue.bundle.policy import SleepConfig
from turncue.corpus.pools import Surroundings
from turncue.training.objective import collate
from turncue.turnfsm import setups
from turncue.turnfsm.config import AlignConfig, DistilConfig, StateConfig
from turncue.turnfsm.data.features import encode
from turncue.turnfsm.data.scene_config import SceneConfig
from turncue.turnfsm.data.scenes import compose
from turncue.turnfsm.data.store import Scene, SceneStore, write_scenes
from turncue.turnfsm.data.waking import through_the_gate
from turncue.turnfsm.model import pretrained
from turncue.turnfsm.model.config import ModelConfig
from turncue.turnfsm.model.encoder import StreamingEncoder
from turncue.turnfsm.model.predictor import Predictor
from turncue.turnfsm.objectives.align import Alignment
from turncue.turnfsm.objectives.state_prediction import StatePrediction
from turncue_flows.recipes.recipe import load_recipe


@pytest.fixture(scope="module")
def lineage(tiny_models):
    return setups.Lineage(ModelConfig(**tiny_models), None, ())


@pytest.fixture(scope="module")
def stores(lineage, sample_rows, tmp_path_factory):
    scenes, features = tmp_path_factory.mktemp("scenes"), tmp_path_factory.mktemp("features")
    rng = np.random.default_rng(0)
    made = list(compose(sample_rows[:30], Surroundings([], []), SceneConfig(playback_share=0.5), rng))
    write_scenes(
        (through_the_gate(Scene.whole(*scene), SleepConfig(), rng) for scene in made), scenes / "train-0.arrow"
    )
    write_scenes(encode(SceneStore.of(scenes, "train"), lineage.encoder()), features / "train-0.arrow")
    return scenes, features


def batch_of(examples, indices):
    return collate([examples.make(index, np.random.default_rng(index)) for index in indices])


def changed_by_training(setup):
    objective, batch = setup.objective, batch_of(setup.train, range(4))
    before = {name: weight.clone() for name, weight in objective.named_parameters()}
    # The optimizer is given every weight, so only the objective's own freezing protects them.
    optimizer, losses = torch.optim.Adam(objective.parameters(), 1e-3), []
    for _ in range(8):
        optimizer.zero_grad()
        losses.append(objective(batch).mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    return {name for name, weight in objective.named_parameters() if not torch.equal(weight, before[name])}, set(before)


def under(names, *prefixes):
    chosen = {name for name in names if name.startswith(prefixes)}
    assert all(any(name.startswith(prefix) for name in chosen) for prefix in prefixes)
    return chosen


@pytest.mark.parametrize("kind", ["whisper", "conformer"])
def test_the_encoder_stage_leaves_the_teacher_alone(tiny_models, stores, kind):
    config = ModelConfig(**tiny_models | {"encoder": tiny_models["encoder"] | {"kind": kind}})
    changed, names = changed_by_training(
        setups.distillation(setups.Lineage(config, None, ()), stores[0], DistilConfig(crop_steps=10))
    )
    assert changed == under(names, "encoder.", "position_term.", "cue_head.") == names - under(names, "teacher.")


def test_stage_one_changes_only_the_adapter(lineage, stores):
    changed, names = changed_by_training(setups.alignment(lineage, stores[1], AlignConfig()))
    assert changed == under(names, "predictor.adapter.")
    assert not changed & under(names, "predictor.backbone.", "embeddings.", "head.")


def test_stage_two_changes_the_adapter_and_the_lm_and_holds_no_encoder(lineage, stores):
    changed, names = changed_by_training(setups.state_prediction(lineage, stores[1], StateConfig()))
    assert (
        changed
        == names
        == under(names, "predictor.adapter.", "predictor.backbone.", "predictor.probe_embedding.", "predictor.head.")
    )


def test_tuning_changes_the_encoder_too(lineage, stores):
    changed, names = changed_by_training(setups.end_to_end(lineage, stores[0], StateConfig()))
    assert changed == names == under(names, "encoder.", "predictor.")


def test_tuning_has_stage_twos_loss(lineage, stores, tmp_path):
    tuning = setups.end_to_end(lineage, stores[0], StateConfig())
    write_scenes(encode(SceneStore.of(stores[0], "train"), tuning.objective.encoder), tmp_path / "train-0.arrow")
    cached = setups.state_prediction(lineage, tmp_path, StateConfig()).train
    expected = StatePrediction(tuning.objective.predictor)(batch_of(cached, range(3)))
    torch.testing.assert_close(tuning.objective(batch_of(tuning.train, range(3))), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("share", [1, 0.6])
def test_tuned_weights_have_their_share_beside_the_bundle_that_they_started_from(lineage, tmp_path, share):
    start, name = setups.Lineage(lineage.config, resolve(None), ()), "encoder.front_end.position"
    expected = start.model().state_dict()
    save_file({name: expected[name] + 1}, trained := tmp_path / "trained.safetensors")
    expected[name] = expected[name] + share
    torch.testing.assert_close(replace(start, trained=(trained,), last_share=share).model().state_dict(), expected)


@pytest.mark.parametrize(
    ("build", "store", "config"),
    [
        (setups.alignment, 1, AlignConfig()),
        (setups.state_prediction, 1, StateConfig()),
        (setups.end_to_end, 0, StateConfig()),
    ],
)
def test_padding_does_not_change_an_examples_loss(lineage, stores, build, store, config):
    objective, examples, _ = build(lineage, stores[store], config)
    alone = torch.cat([objective(batch_of(examples, [index])) for index in range(3)])
    torch.testing.assert_close(objective(batch_of(examples, range(3))), alone, atol=1e-4, rtol=0)


def test_stage_one_scores_text_as_the_unmodified_lm_does(lineage, stores):
    objective, examples, _ = setups.alignment(lineage, stores[1], AlignConfig())
    batch, lm = batch_of(examples, [0]), pretrained.load_language_model(lineage.config.backbone)
    audio = objective.predictor.adapter(batch["features"])
    labels = torch.cat([torch.full(audio.shape[:2], -100), batch["tokens"].masked_fill(~batch["scored"], -100)], 1)
    expected = lm(inputs_embeds=torch.cat([audio, lm.get_input_embeddings()(batch["tokens"])], 1), labels=labels).loss
    torch.testing.assert_close(objective(batch)[0], expected, atol=1e-4, rtol=0)


def test_a_backbone_can_be_cut_to_its_first_layers_and_narrowed(tiny_models):
    config = ModelConfig(**tiny_models | {"backbone": tiny_models["backbone"] | {"layers": 1, "feed_forward": 16}})
    (layer,) = setups.Lineage(config, None, ()).predictor().backbone.lm.layers
    first = AutoModelForCausalLM.from_pretrained(config.backbone.name).model.layers[0]
    assert torch.equal(layer.self_attn.q_proj.weight, first.self_attn.q_proj.weight)
    assert layer.mlp.down_proj.weight.shape == (32, 16)


@pytest.mark.parametrize(("name", "device"), [("turnfsm-7b", "cuda"), ("turnfsm-7b-ascend", "npu")])
def test_the_papers_model_builds_on_the_meta_device(name, device, tmp_path):
    """The two configurations have the published sizes of Qwen2.5-7B-Instruct and whisper-small."""
    qwen = Qwen2Config(
        vocab_size=152064,
        hidden_size=3584,
        intermediate_size=18944,
        num_hidden_layers=28,
        num_attention_heads=28,
        num_key_value_heads=4,
    )
    qwen.save_pretrained(tmp_path / "lm")
    WhisperConfig(d_model=768, encoder_layers=12, encoder_attention_heads=12, encoder_ffn_dim=3072).save_pretrained(
        tmp_path / "whisper"
    )
    assert load_recipe(name).model.backbone.name == "Qwen/Qwen2.5-7B-Instruct"
    recipe = load_recipe(name, [f"model.backbone.name={tmp_path}/lm", f"model.encoder.teacher={tmp_path}/whisper"])
    assert recipe.compute.device == device
    assert [(stage.learning_rate, stage.batch_size, stage.epochs) for stage in (recipe.align, recipe.train)] == [
        (6e-5, 256, 2),
        (2e-5, 64, 4),
    ]

    def trainable(objective):
        return sum(weight.numel() for weight in objective.trainable().values())

    architecture = pretrained.architecture_of(recipe.model)
    with torch.device("meta"):
        lm = AutoModelForCausalLM.from_config(qwen)
        predictor, encoder = Predictor(architecture, lm), StreamingEncoder(architecture.encoder)
    assert lm.num_parameters() == 7_615_616_512
    assert [type(layer).__name__ for layer in encoder.layers] == ["ConformerLayer"] * 6
    adapter = (2 * 768 + 1) * 2048 + (2048 + 1) * 3584
    assert trainable(Alignment(predictor, lm.get_input_embeddings(), lm.get_output_embeddings())) == adapter
    without_text, states = 7_615_616_512 - 2 * 152064 * 3584, 4 * 3584 + 9 * (3584 + 1)
    assert trainable(StatePrediction(predictor)) == adapter + without_text + states
