"""Two recordings are joined with no pause, so the truth about one boundary between words is known."""

import io
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

from turncue import TurncueError
from turncue.audio.effects import at_level
from turncue.core.clock import to_samples
from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.labelling.vad import speech_spans
from turncue.corpus.labelling.word_times import aligner, monotonic_starts

ALIGNER = "openai/whisper-base"


def boundary_errors(clips, language):
    def trimmed(samples):
        spans = speech_spans(samples)
        return at_level(samples[to_samples(spans[0][0]) : to_samples(spans[-1][1])], -26)

    for (first, said), (second, then) in zip(clips[::2], clips[1::2], strict=True):
        joined = np.concatenate([first := trimmed(first), trimmed(second)])
        words = aligner(ALIGNER)(joined, [(0, len(joined) / 16000)], f"{said} {then}", language)
        letters = np.cumsum([len(word.word) for word in words]).tolist()
        assert letters[-1] == len("".join((said + then).split()))
        yield abs(words[letters.index(len("".join(said.split())))].end - len(first) / 16000)


def test_english_with_the_language_left_to_be_detected(sample_rows):
    fluent = [(row.samples(), row.text) for row in sample_rows if len(row.spans) == 1 and row.duration > 1.5]
    assert np.median(list(boundary_errors(fluent[:8], None))) < 0.12


@pytest.mark.parametrize("language", ["zh-CN", "ja", "ar"])
def test_real_speech_in_other_scripts(real_data, language):
    table = pq.read_table(real_data / "speech/common_voice_multilingual.parquet", filters=[("language", "=", language)])
    rows = table.slice(0, 8).to_pylist()
    clips = [(soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")[0], row["text"]) for row in rows]
    assert np.median(list(boundary_errors(clips, language))) < 0.12


def test_labelling_times_the_words_of_a_row_that_has_only_text(sample_rows):
    known = next(row for row in sample_rows if len(row.spans) == 2 and row.spans[1][0] - row.spans[0][1] > 0.4)
    row = label(known.model_copy(update={"speech": None}), LabelConfig(aligner=ALIGNER))
    assert [word.word for word in row.words] == known.text.split()
    assert all(one.start < one.end <= after.start for one, after in pairwise(row.words))
    assert min(abs(end - known.spans[0][1]) for end in row.word_ends) < 0.1


def test_more_than_whisper_takes_is_left_without_times():
    assert aligner(ALIGNER)(np.ones(16000 * 31, np.float32), [(0, 31)], "hello", "en") is None
    assert aligner(ALIGNER)(np.ones(16000, np.float32), [(0, 0.1)], "far too many words for so little", "en") is None


def test_a_model_that_cannot_align_is_named(tiny_models):
    with pytest.raises(TurncueError, match="must be a multilingual Whisper"):
        aligner(tiny_models["backbone"]["name"])


def test_the_best_path_never_goes_back():
    scores = np.float32([[1, 1, 0, 0, 9], [0, 0, 0, 0, 0], [0, 0, 0, 1, 1]])
    assert monotonic_starts(scores).tolist() == [0, 2, 3]
