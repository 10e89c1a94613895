import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from support.listening import hear, of_type
from turncue import Detector
from turncue.corpus.schema import Label, write_rows
from turncue.hithink.config import AudioModelConfig, DetectionConfig, LabelSchedule, SampleConfig
from turncue.hithink.manifest import HiThinkManifest
from turncue.hithink.networks import load_network
from turncue.hithink.objective import labelling_setup, write_examples
from turncue.hithink.samples import samples_of
from turncue.pretrained.loading import save_pretrained
from turncue.training.objective import collate
from turncue_flows.recipes.recipe import load_recipe

WHISPER = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def yeah(sample_rows):
    """One recording as two samples, which only the playback state tells apart."""
    row = next(row for row in sample_rows if row.label is Label.BACKCHANNEL)
    over_the_agent, alone = samples_of(row, SampleConfig(), np.random.default_rng(0))
    return over_the_agent, alone


@pytest.mark.parametrize("family", ["whisper", "qwen"])
def test_lora_learns_the_transcript_and_a_label_that_depends_on_playback(family, yeah, tiny_qwen_asr, tmp_path):
    write_rows(yeah, tmp_path / "rows.parquet")
    write_examples(pq.read_table(tmp_path / "rows.parquet"), tmp_path / "train-0.arrow")
    config = AudioModelConfig(name=WHISPER if family == "whisper" else tiny_qwen_asr, lora_rank=8)
    torch.manual_seed(0)
    objective, train, _ = labelling_setup(config, tmp_path, LabelSchedule())
    assert objective.trainable() and all("lora_" in name for name in objective.trainable())
    batch = collate([train.make(index, np.random.default_rng(0)) for index in range(2)])
    differs = batch["tokens"][0] != batch["tokens"][1]
    assert batch["weights"][0, differs.nonzero()[0]] == 0  # the playback state
    optimizer = torch.optim.Adam(objective.trainable().values(), 2e-3 if family == "whisper" else 1e-2)
    for _ in range(45 if family == "whisper" else 250):
        optimizer.zero_grad()
        objective(batch).mean().backward()
        optimizer.step()
    objective.network.merge_lora()
    save_pretrained(tmp_path / "merged", objective.network.model, objective.network.processor)
    network = load_network(str(tmp_path / "merged"), config.hearing).eval()
    for row, label in zip(yeah, (4, 2), strict=True):
        tokens, probabilities = network.transcribe(row.samples(), bool(row.playback))
        assert (network.text(tokens), probabilities.argmax()) == (row.text.rstrip(".!"), label)


def test_a_draft_never_changes_what_is_written(two_turns):
    network, audio = load_network(WHISPER, DetectionConfig()).eval(), two_turns[:48000]
    network.pads_to_30_s = True
    batch = collate([network.inputs(audio, False)])
    with torch.inference_mode():
        heard, tokens = network.encode(batch), batch["tokens"][0].tolist()
        while tokens[-1] != network.end:
            tokens.append(int(network.model.proj_out(network.decode(heard, torch.tensor([tokens]))[0, -1]).argmax()))
    network.encode, greedy = lambda _: heard, tokens[batch["tokens"].shape[1] : -1]
    assert len(greedy) > 3
    for draft in ([], greedy, greedy[:2], [*greedy, 11, 12], [13, *greedy[1:]]):
        assert network.transcribe(audio, False, draft)[0] == greedy


@pytest.fixture
def scripted(tiny_qwen_asr, tmp_path):
    """A real bundle behind the real detector, whose label the test chooses from the seconds heard."""

    def load(label_of, **hearing):
        network = load_network(tiny_qwen_asr, DetectionConfig())
        HiThinkManifest(
            files=save_pretrained(tmp_path, network.model, network.processor), hearing=DetectionConfig(**hearing)
        ).write(tmp_path)
        detector, detector.asked = Detector.load(tmp_path), []

        def transcribe(samples, speaking, draft):
            detector.asked.append(len(samples) / 16000)
            return network.tokens("hi " * len(detector.asked)), np.eye(6)[label_of(len(samples) / 16000)]

        detector._network.transcribe = transcribe
        return detector

    return load


def test_it_runs_every_240_ms_of_a_turn_and_its_events_carry_the_transcript(scripted, two_turns):
    detector = scripted(lambda _: 3)
    events = hear(detector, np.array_split(two_turns, 37))
    assert [event["type"] for event in of_type(events, "turn_start", "turn_end")] == ["turn_start", "turn_end"] * 2
    assert events[0]["transcript"] == "" and events[-1]["transcript"].split() == ["hi"] * len(detector.asked)
    assert detector.asked[:3] == pytest.approx([0.48, 0.72, 0.96])
    assert 0.24 * len(detector.asked) < len(two_turns) / 16000 - 4


@pytest.mark.parametrize(("stop_on", "after_s"), [("prefix", 0.72), ("response", 1.44)])
def test_it_stops_the_agent_on_the_prefix_or_on_the_whole_request(scripted, two_turns, stop_on, after_s):
    detector = scripted(lambda heard_s: 1 if heard_s < 0.7 else 5 if heard_s < 1.4 else 3, stop_on=stop_on)
    start, interrupt = hear(detector, [two_turns], playback=True)[:2]
    assert (interrupt["type"], interrupt["time"] - start["time"]) == ("interrupt", pytest.approx(after_s - 0.32))


def test_a_long_turn_is_heard_in_parts_and_keeps_its_whole_transcript(scripted, two_turns):
    detector = scripted(lambda _: 1, max_audio_s=2)
    (end, *_) = of_type(hear(detector, [two_turns]), "turn_end")
    assert max(detector.asked) <= 2 and end["reason"] == "timeout"
    assert len(end["transcript"].split()) > (end["time"] - end["start"]) / 0.24


def test_the_papers_settings():
    recipe = load_recipe("hithink-1.7b")
    train = recipe.train
    assert (recipe.model.lora_rank, train.learning_rate, train.warmup_share, train.epochs) == (32, 1e-5, 0.05, 2)
    assert (train.batch_size, train.micro_batch_size, recipe.compute.workers) == (32 * 4 * 8, 32, 8)
