import pytest
from hypothesis import given
from hypothesis import strategies as st

from turncue import TurncueError
from turncue.corpus.rules import DataConfig
from turncue.corpus.splits import assign_splits, group_of


def row(speaker, split=None, source="calls", recording=None):
    return {
        "id": "x",
        "source": source,
        "speaker": speaker,
        "recording": recording,
        "split": split,
        "label": "complete",
    }


@given(st.sets(st.text(min_size=1), min_size=3, max_size=30))
def test_three_speakers_are_enough_to_fill_every_split(speakers):
    assert set(assign_splits(map(row, speakers), DataConfig()).values()) == {"train", "dev", "test"}


def test_more_data_moves_no_speaker():
    few, many = (assign_splits((row(f"s{number}") for number in range(count)), DataConfig()) for count in (800, 1000))
    assert few.items() <= many.items()
    assert 70 < list(many.values()).count("test") < 130


def test_a_speaker_who_is_in_test_anywhere_is_never_trained_on():
    rows = [row("a", "train", "one"), row("a", "test", "two"), row("a"), row("b", "train"), row("c", "dev")]
    assert assign_splits(rows, DataConfig())[group_of(rows[0])] == "test"


def test_a_held_out_source_gives_dev_and_test_only():
    rows = [row("a", "train", "read"), row("b", "test", "read"), row("c", "train")]
    splits = assign_splits(rows, DataConfig(sources={"read": {"use": "held_out"}}))
    assert [splits[group_of(one)] for one in rows] == ["dev", "test", "train"]


def test_clips_of_one_recording_stay_together():
    assert group_of(row(None, recording="a.wav")) == group_of(row(None, recording="a.wav") | {"id": "y"})
    assert group_of(row(None, recording="a.wav")) != group_of(row(None, recording="b.wav"))


def test_too_few_speakers_are_explained():
    with pytest.raises(TurncueError, match="from 2 speakers"):
        assign_splits([row("a"), row("b")], DataConfig())
