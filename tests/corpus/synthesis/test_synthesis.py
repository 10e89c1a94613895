from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.commands import turncue
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import Label, read_rows
from turncue.corpus.synthesis.scripts import Phrase, Script, draw
from turncue.corpus.synthesis.speak import perform
from turncue.corpus.synthesis.texts import read_texts


def test_the_sample_corpus_is_small():
    assert 0 < sum(file.stat().st_size for file in sample_corpus().iterdir()) <= 5_000_000


@given(st.integers())
def test_only_a_finished_script_ends_like_a_sentence(seed):
    script = draw(Random(seed), ["play some jazz", "Hi. Is it raining in Oslo?", "go"])
    assert all(phrase.text.strip(",.?") for phrase in script.phrases)
    assert (script.phrases[-1].text[-1] == ",") == (script.label is Label.INCOMPLETE)


def test_pauses_are_as_long_as_the_script_says_whatever_silence_a_voice_adds():
    def hum(text, rng):
        return np.pad(np.sin(np.arange(8000, dtype=np.float32)), (4800, 9600))

    _, spans, _ = perform(Script("test", (Phrase("one,", 0.8), Phrase("two."))), hum, Random(0))
    np.testing.assert_allclose(spans, [(0.1, 0.6), (1.4, 1.9)])


def test_timed_calls_give_turns_with_their_real_pauses(tmp_path):
    caller = {"word": ["[noise]", "we", "went", "home_1"], "start": [0, 1, 1.2, 2.0], "end": [0.5, 1.2, 1.5, 2.5]}
    other = {"word": ["uh-huh", "that", "sounds", "nice"], "start": [1.6, 3, 3.2, 3.4], "end": [1.9, 3.2, 3.4, 3.8]}
    pq.write_table(
        pa.Table.from_pylist([side | {"conversation": "a"} for side in (caller, other)]), tmp_path / "words.parquet"
    )
    (turn,) = read_texts([tmp_path / "words.parquet"]).call_turns
    assert turn.phrases == (Phrase("we went,", 0.5), Phrase("home."))


@pytest.mark.slow
def test_synth_writes_a_corpus_and_never_overwrites_another(tmp_path):
    done = turncue("synth", "corpus", "en_US-john-medium", "--minutes", 0.3, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    rows = list(read_rows(tmp_path / "corpus/00000.parquet"))
    assert 18 <= sum(row.duration for row in rows) < 40
    assert {row.speaker for row in rows if row.spans} == {"en_US-john-medium"}
    assert "is not empty" in turncue("synth", "corpus", "en_US-john-medium", "--seed", 1, cwd=tmp_path).stderr
