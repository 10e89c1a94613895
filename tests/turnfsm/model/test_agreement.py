"""The training pass, the unmodified LM, the cached step and its ONNX export are one function."""

import numpy as np
import pytest
import torch

from support.tiny import WINDOW, language_model, turnfsm
from turncue import TurncueError
from turncue.bundle import read_manifest
from turncue.core.clock import STEP_SAMPLES
from turncue.core.states import PROBE_COUNT, State, probe, successors
from turncue.streaming.engine import OnnxEngine
from turncue.streaming.slots import Slots
from turncue.turnfsm.model.backbone import check_supported
from turncue.turnfsm.torch_engine import TorchEngine
from turncue.turnfsm.weights import load_model, save_bundle

STEPS = 4 * WINDOW
FAMILIES = ["llama", "qwen2", "qwen3", "mistral", "gemma2", "gemma3_text", "gpt_neox", "phi3"]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def inputs(streams=2, steps=STEPS):
    generator = torch.Generator().manual_seed(1)
    loudness = torch.rand(streams, steps, 1, generator=generator) ** 3
    loudness[:, 5:8] = 0  # digital silence
    audio = (loudness * torch.randn(streams, steps, STEP_SAMPLES, generator=generator)).flatten(1) / 4
    return audio, torch.randint(PROBE_COUNT, (streams, steps, 3), generator=generator)


def stepped(model, audio, probes, at_once=1, start=0):
    slots = Slots(model.state_specs(), lambda spec, count: torch.zeros(count, *spec.shape))
    mine, outputs = np.array([slots.acquire() for _ in audio]), []
    slots.positions[mine] = start
    for heard, asked in zip(audio.split(at_once * STEP_SAMPLES, 1), probes.split(at_once, 1), strict=True):
        probabilities, new = model.step(heard, asked, torch.from_numpy(slots.positions[mine]), slots.read(mine))
        slots.write(mine, new)
        slots.positions[mine] += asked.shape[1] - 1
        outputs.append(probabilities)
    return torch.cat(outputs, 1)


def through_engine(engine, audio, probes):
    slots = np.array([engine.slots.acquire() for _ in audio])
    steps = zip(audio.split(STEP_SAMPLES, 1), probes.unbind(1), strict=True)
    return torch.tensor(
        np.stack([engine.step(slots, heard.numpy().copy(), asked.numpy().copy()) for heard, asked in steps], 1)
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_training_pass_matches_the_compact_sequence_through_the_unmodified_lm(family):
    lm = language_model(family)
    model, (audio, probes) = turnfsm(lm=lm), inputs(streams=1, steps=WINDOW)
    logits, predictor = model(audio, probes), model.predictor
    tokens = predictor.adapter(model.encoder(model.log_mel(audio)))
    for step in range(WINDOW):
        for place, asked in enumerate(probes[0, step].view(-1, 1, 1)):
            compact = torch.cat([tokens[:, : step + 1], predictor.probe_embedding(asked)], 1)
            hidden = lm.base_model(inputs_embeds=compact).last_hidden_state[:, -1:]
            torch.testing.assert_close(logits[0, step, place], predictor.head(hidden, asked)[0, 0], atol=1e-4, rtol=0)


def test_past_the_window_training_matches_the_unmodified_lm_under_a_banded_mask():
    lm = language_model()
    model, (audio, probes) = turnfsm(lm=lm), inputs(streams=1)
    predictor, asked = model.predictor, probes[:, -1, :1]
    sequence = torch.cat([predictor.adapter(model.encoder(model.log_mel(audio))), predictor.probe_embedding(asked)], 1)
    age = torch.arange(STEPS + 1)[:, None] - torch.arange(STEPS + 1)
    seen = (age >= 0) & (age < WINDOW)
    seen[-1, -WINDOW - 1] = True  # a probe sees a whole window of audio besides itself

    def last_logits(mask):
        return predictor.head(
            lm.base_model(inputs_embeds=sequence, attention_mask=mask).last_hidden_state[:, -1:], asked
        )[0, 0]

    logits = model(audio, probes)[0, -1, 0]
    torch.testing.assert_close(logits, last_logits(torch.where(seen, 0, -1e9)[None, None]), atol=1e-4, rtol=0)
    assert not torch.allclose(logits, last_logits(None), atol=1e-2)


@pytest.mark.parametrize("at_once", [1, 3])
@pytest.mark.parametrize(
    ("encoder", "family"), [("whisper", "llama"), ("conformer", "qwen2"), ("whisper", "gemma3_text")]
)
def test_cached_step_matches_training_past_the_window(encoder, family, at_once):
    model, (audio, probes) = turnfsm(encoder, language_model(family)), inputs()
    torch.testing.assert_close(
        stepped(model, audio, probes, at_once), model(audio, probes).softmax(-1), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("encoder", "family"), [("whisper", "llama"), ("conformer", "qwen2")])
def test_both_engines_match_training_past_the_window(encoder, family, tmp_path):
    model, (audio, probes) = turnfsm(encoder, language_model(family)), inputs(streams=3)
    manifest, expected = save_bundle(model, tmp_path, "float32", audio), model(audio, probes).softmax(-1)
    assert expected[..., State.LISTEN][probes == probe(State.SILENCE)].std() > 0.02
    for engine in (OnnxEngine(tmp_path, manifest.state, threads=1), TorchEngine(tmp_path, manifest.state, "cpu")):
        torch.testing.assert_close(through_engine(engine, audio, probes), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("device", "tolerance"), [("cpu", 1e-4), ("cuda", 0.1)])
def test_the_torch_engine_keeps_streams_apart_through_padding_stalls_and_growth(device, tolerance, tmp_path):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    model, (audio, probes) = turnfsm(), inputs(streams=7)
    engine = TorchEngine(tmp_path, save_bundle(model, tmp_path, "bfloat16", audio).state, device)
    expected = load_model(tmp_path).float()(audio, probes).softmax(-1).numpy()
    steps, rng, heard = np.zeros(0, int), np.random.default_rng(0), audio.reshape(7, STEPS, -1).numpy()
    for tick in range(STEPS):
        if tick % 4 == 0 and len(steps) < 7:
            steps = np.insert(steps, engine.slots.acquire(), 0)
        if len(slots := np.flatnonzero(rng.random(len(steps)) < 0.8)):
            now = (slots, steps[slots])
            np.testing.assert_allclose(
                engine.step(slots, heard[now], probes.numpy()[now]), expected[now], atol=tolerance
            )
            steps[slots] += 1


def test_the_torch_engine_prepares_nothing_more_for_the_streams_that_it_reserved(tmp_path):
    model, (audio, probes) = turnfsm(), inputs(streams=3)
    engine = TorchEngine(tmp_path, save_bundle(model, tmp_path, "bfloat16", audio).state, "cpu")
    engine.reserve(3)
    prepared, expected = dict(engine._prepared), load_model(tmp_path).float()(audio, probes).softmax(-1)
    torch.testing.assert_close(through_engine(engine, audio, probes), expected, atol=1e-4, rtol=0)
    assert list(prepared) == [4, 2, 1]
    assert all(engine._prepared[size] is prepared[size] for size in prepared)
    engine.reserve(1000)
    assert (len(engine.slots.positions), max(engine._prepared)) == (1000, engine.batch_size)


def test_int8_bundle_stays_close_in_both_engines_and_holds_its_weights_once(tmp_path):
    model, (audio, probes) = turnfsm(width=256), inputs()
    save_bundle(model, tmp_path, "int8", audio)
    expected = model(audio, probes).softmax(-1)
    onnx = through_engine(OnnxEngine(tmp_path, read_manifest(tmp_path).state, threads=1), audio, probes)
    for actual in (onnx, load_model(tmp_path)(audio, probes).softmax(-1)):
        assert 0 < (actual - expected).abs().mean() < 0.01
    stored = sum(file.stat().st_size for file in tmp_path.iterdir())
    assert stored < 2 * sum(weight.numel() for weight in model.parameters())


def test_a_year_into_a_stream_the_answers_are_those_of_the_first_minute():
    model, (audio, probes) = turnfsm(), inputs()
    early, late = stepped(model, audio, probes), stepped(model, audio, probes, start=400_000_000)
    torch.testing.assert_close(late[:, -WINDOW:], early[:, -WINDOW:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("encoder", ["whisper", "conformer"])
def test_later_audio_never_changes_an_earlier_output(encoder):
    model, (audio, probes) = turnfsm(encoder), inputs()
    changed = audio.clone()
    changed[:, 20 * STEP_SAMPLES :] = torch.randn_like(changed[:, 20 * STEP_SAMPLES :])
    before, after = model(audio, probes), model(changed, probes)
    assert torch.equal(before[:, :20], after[:, :20])
    assert not torch.allclose(before[:, 20], after[:, 20], atol=1e-3)


def test_probes_do_not_see_each_other():
    model, (audio, probes) = turnfsm(), inputs()
    torch.testing.assert_close(model(audio, probes[..., 1:2]), model(audio, probes)[:, :, 1:2], atol=1e-4, rtol=0)


@pytest.mark.parametrize("playback", [False, True])
@pytest.mark.parametrize("state", State)
def test_only_legal_transitions_have_any_probability(state, playback):
    audio, probes = inputs(steps=2)
    probabilities = turnfsm()(audio, torch.full_like(probes, probe(state, playback))).softmax(-1)
    assert set(probabilities.sum((0, 1, 2)).nonzero().flatten().tolist()) == set(successors(state, playback))


def test_utterance_mode_is_the_last_step_of_the_stream():
    model, (audio, _) = turnfsm(), inputs()
    last = stepped(model, audio, torch.tensor([probe(State.LISTEN), probe(State.SUBMIT)]).expand(2, STEPS, 2))[:, -1]
    complete, valid = model.utterance(audio)
    torch.testing.assert_close(complete, last[:, 0, State.SUBMIT], atol=1e-4, rtol=0)
    torch.testing.assert_close(valid, last[:, 1, State.ACCEPT], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("family", "cause"), [("gpt2", "rotary"), ("qwen3_next", "linear_attention")])
def test_an_lm_that_cannot_stream_this_way_is_refused(family, cause):
    from transformers import AutoConfig

    with pytest.raises(TurncueError, match=cause):
        check_supported(AutoConfig.for_model(family), WINDOW)
