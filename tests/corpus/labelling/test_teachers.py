"""Teachers score pauses, alone and together, and are not asked twice."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from pydantic import ValidationError
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from turncue import TurncueError
from turncue.audio.effects import with_silence_until
from turncue.core.clock import to_samples
from turncue.core.device import DEVICES
from turncue.corpus.labelling import teachers
from turncue.corpus.labelling.rows import LabelConfig
from turncue.corpus.labelling.score_cache import ScoreCache
from turncue.corpus.labelling.teachers import check_teachers, log_odds, open_teachers, pauses_of, with_teacher_scores
from turncue.corpus.schema import Label, Row
from turncue.pretrained import whisper_teacher
from turncue.pretrained.smart_turn import SmartTurn
from turncue.pretrained.whisper import encode_thinned

TINY = "openai/whisper-tiny"


def opened(*names, **settings):
    return open_teachers(LabelConfig(teacher=names, whisper=TINY, **settings), DEVICES["cpu"])


def scored(rows, folder, *names):
    return [row.teacher for row in with_teacher_scores(rows, opened(*names), ScoreCache(folder))]


class Watched:
    """A real teacher that notes how many clips it is asked about, and is interrupted after `batches` of them."""

    def __init__(self, teacher, batches=99):
        self.teacher, self.batches, self.asked = teacher, batches, []

    def __getattr__(self, name):
        return getattr(self.teacher, name)

    def __call__(self, clips, languages):
        if len(self.asked) == self.batches:
            raise KeyboardInterrupt
        self.asked.append(len(clips))
        return self.teacher(clips, languages)


@pytest.fixture(scope="module")
def whisper():
    return opened("whisper")["whisper"]


@pytest.fixture(scope="module")
def requests(sample_rows):
    """Fluent ones, so each has one pause: its end."""
    fluent = (row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1)
    return [row for row in fluent if row.spans[0][1] - row.spans[0][0] > 1.8][:6]


@pytest.fixture(scope="module")
def clips(requests):
    return [pauses_of(row)[0].heard for row in requests]


def test_whisper_tells_a_whole_request_from_one_that_breaks_off(whisper, clips):
    halves = [np.pad(clip[: len(clip) // 2], (0, 3200)) for clip in clips]
    whole, cut = np.array(whisper(clips + halves, ["en"] * 12), float).reshape(2, 6)
    assert (whole > cut).sum() >= 5
    assert np.median(whole - cut) > 1.5


def test_thinned_padding_and_batches_hardly_move_a_score(whisper, clips):
    exact = opened("whisper", padding_stride=1)["whisper"]
    together = whisper(clips, ["en"] * 6)
    assert np.abs(np.subtract(together[:4], exact(clips[:4], ["en"] * 4))).mean() < 1
    assert together == pytest.approx([whisper([clip], ["en"])[0] for clip in clips], abs=0.2)
    assert exact.identity != whisper.identity


@torch.inference_mode()
def test_with_nothing_thinned_it_is_whispers_own_encoder(clips):
    encoder = WhisperForConditionalGeneration.from_pretrained(TINY, dtype=torch.float32).model.encoder
    features = WhisperFeatureExtractor()
    own = encoder(features(clips[0], sampling_rate=16000, return_tensors="pt").input_features).last_hidden_state[0]
    torch.testing.assert_close(encode_thinned(encoder, features, clips[0], 1)[0], own, atol=0.01, rtol=0.01)


def test_whisper_has_no_answer_without_words(whisper, clips):
    silence, speech = whisper([np.zeros(32000, np.float32), clips[0]], ["en", None])
    assert silence is None
    assert speech > 0


def test_a_transcript_that_runs_on_is_given_up(whisper, clips, monkeypatch):
    monkeypatch.setattr(whisper_teacher, "_MAX_TOKENS_PER_S", 0)
    monkeypatch.setattr(whisper_teacher, "_SPARE_TOKENS", 2)
    assert whisper(clips[:2], ["en"] * 2) == [None, None]


def test_another_language_is_noticed_when_none_is_given(whisper, real_data):
    table = pq.read_table(real_data / "speech/common_voice_multilingual.parquet", filters=[("language", "=", "de")])
    rows = table.select(["id", "audio", "duration"]).slice(0, 3).to_pylist()
    german = [Row(**given, source="de").samples()[-112000:] for given in rows]
    assert whisper(german, [None] * 3) == [None] * 3


def test_smart_turn_alone_gives_its_own_probabilities(sample_rows, tmp_path):
    row = next(row for row in sample_rows if len(row.spans) == 2 and len(pauses_of(row)) == 2)
    samples = with_silence_until(np.random.default_rng(0), row.samples(), row.spans[-1][1] + 0.2)
    heard = [samples[to_samples(max(0, row.spans[0][0] - 0.5)) : to_samples(end + 0.2)] for _, end in row.spans]
    assert scored([row], tmp_path, "smart-turn") == [[round(SmartTurn()(clip), 3) for clip in heard]]


def test_teachers_together(requests, tmp_path):
    rows = [*requests[:2], requests[2].model_copy(update={"language": "hi-IN"})]
    smart_turn, whisper = scored(rows, tmp_path, "smart-turn"), scored(rows, tmp_path, "whisper")
    both = scored(rows, tmp_path, "whisper", "smart-turn")
    assert both[0] not in (smart_turn[0], whisper[0])
    assert 0 < both[0][0] < 1
    assert (whisper[2], both[2]) == ([None], smart_turn[2])
    # Alone, in another shard and with nothing cached.
    assert scored(rows[1:2], tmp_path / "other", "smart-turn", "whisper")[0] == pytest.approx(both[1], abs=0.03)


def test_a_word_or_two_and_noise_are_not_scored(sample_rows, requests, tmp_path):
    word = next(row for row in sample_rows if row.spans and row.spans[-1][1] - row.spans[0][0] < 0.7)
    noise = requests[0].model_copy(update={"speech": [], "label": Label.NOISE})
    assert scored([word, noise], tmp_path, "whisper") == [[None] * len(word.spans), None]


def test_an_interrupted_run_loses_only_its_batch(whisper, requests, tmp_path, monkeypatch):
    monkeypatch.setattr(teachers, "_BATCH", 2)
    pauses = [pause for row in requests for pause in pauses_of(row)]
    pauses.append(pauses[0]._replace(heard=np.zeros(16000, np.float32)))
    with pytest.raises(KeyboardInterrupt):
        log_odds(Watched(whisper, batches=2), pauses, ScoreCache(tmp_path))
    (file,) = tmp_path.rglob("*.jsonl")
    file.write_bytes(file.read_bytes() + b'{"half a li')
    first = log_odds(resumed := Watched(whisper), pauses, ScoreCache(tmp_path))
    assert resumed.asked == [2, 1]
    assert log_odds(Watched(whisper, batches=0), pauses[::-1], ScoreCache(tmp_path)) == first[::-1]
    assert first[-1] is None


def test_the_cache_goes_by_the_audio_and_the_teacher(whisper, requests, tmp_path):
    def asked(teacher, rows):
        with_teacher_scores(rows, {"whisper": (watched := Watched(teacher))}, ScoreCache(tmp_path))
        return sum(watched.asked)

    renamed = requests[0].model_copy(update={"id": "other", "source": "elsewhere"})
    assert asked(whisper, [requests[0], renamed]) == 1
    assert asked(whisper, [requests[1], renamed]) == 1
    assert asked(opened("smart-turn")["smart-turn"], requests[:2]) == 2


def test_one_teacher_or_several_in_any_order():
    assert LabelConfig(teacher=None) == LabelConfig()
    assert LabelConfig(teacher="whisper") == LabelConfig(teacher=["whisper", "whisper"])
    assert LabelConfig(teacher=["whisper", "smart-turn"]) == LabelConfig(teacher=["smart-turn", "whisper"])
    with pytest.raises(ValidationError, match="'smart-turn' or 'whisper'"):
        LabelConfig(teacher="wisper")


@pytest.mark.parametrize("kind", ["whisper", "lm"])
def test_a_model_that_cannot_teach_is_named(tiny_models, kind):
    name = tiny_models["backbone"]["name"].removesuffix("lm") + kind
    with pytest.raises(TurncueError, match=f"{kind}: label.whisper must be a multilingual Whisper"):
        check_teachers(LabelConfig(teacher="whisper", whisper=name))
