import numpy as np
import pytest
import soundfile
import soxr

from support.calls import assemble, labelled_pauses
from turncue.corpus.labelling.calls import turns_of
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label


def ingested(path, **config):
    return [row for batch in find_batches([path]) for row in ingest(batch, DataConfig(**config))]


@pytest.mark.parametrize(
    ("spoken", "playback", "turns"),
    [
        ([(0, 1), (2, 3)], [(3.5, 6)], [("complete", 2)]),
        ([(0, 1), (2, 4)], [(1.6, 2.3), (4.5, 7)], [("complete", 2)]),  # the agent cut in, and the user carried on
        ([(0, 1), (2.4, 3)], [(1.3, 2), (3.5, 5)], [("complete", 1), ("complete", 1)]),  # a short reply, heard out
        ([(0, 1), (4, 4.4)], [(1.5, 8)], [("backchannel", 1), ("complete", 1)]),
        ([(0, 1), (4, 6)], [(1.5, 4.8), (6.5, 9)], [("complete", 1), ("complete", 1)]),  # the user broke in
        ([(2, 3), (20, 21)], [(0, 1)], [("holds", 1), ("holds", 1)]),  # never answered
    ],
)
def test_a_pause_is_labelled_by_what_came_next(spoken, playback, turns):
    assert [(turn.label, len(turn.spans)) for turn in turns_of(spoken, playback)] == turns


@pytest.mark.parametrize(("rate", "echo", "user_channel"), [(16000, False, 0), (8000, True, 1)])
def test_labels_from_assembled_calls_are_right(sample_rows, tmp_path, rate, echo, user_channel):
    turns = [row for row in sample_rows if row.label is Label.COMPLETE]
    replies = [row for row in turns if len(row.spans) == 1 and row.duration > 2]
    backchannels = [row for row in sample_rows if row.label is Label.BACKCHANNEL and row.duration < 1]
    audio, truth = assemble(turns, replies, backchannels, np.random.default_rng(0), echo)
    soundfile.write(tmp_path / "call.wav", soxr.resample(audio, 16000, rate)[:, :: -1 if user_channel else 1], rate)
    rows = ingested(tmp_path, user_channel=user_channel)
    found = list(labelled_pauses(rows))
    right = [any(abs(time - at) < 0.25 and kind == wanted for time, kind in found) for at, wanted in truth]
    assert {kind for _, kind in truth} == {"hold", "end", "backchannel"}
    assert np.mean(right) >= 0.95
    assert len(rows) <= 1.05 * sum(kind != "hold" for _, kind in truth)
    assert all(row.begins_in_playback for row in rows if row.label is Label.BACKCHANNEL)
    assert {(row.recording, row.label_by, row.sample_rate) for row in rows} == {("call.wav", "rule", rate)}


@pytest.mark.parametrize("other", [0.0, 0.6])
def test_an_ordinary_stereo_clip_is_not_taken_for_a_call(two_turns, tmp_path, other):
    soundfile.write(tmp_path / "clip.wav", np.stack([two_turns, other * np.roll(two_turns, 9)], 1), 16000)
    assert [(row.id, row.label) for row in ingested(tmp_path)] == [("clip", None)]
