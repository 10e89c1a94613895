"""People's verdicts: what they make of a row, how they find it again, and their file."""

import numpy as np
import pytest

from turncue.core.errors import TurncueError
from turncue.corpus.corrections import CorrectionFile
from turncue.corpus.labelling.checking import Corrections, audio_md5, correction_of, questions_about
from turncue.corpus.schema import Label, Row, flac_audio, intervals

SAMPLES = np.random.default_rng(0).uniform(-0.5, 0.5, 7 * 16000).astype(np.float32)
SPANS = [(0.3, 1.0), (2.5, 3.5), (4.0, 6.2)]
ROW = Row(
    id="call-1@10.30",
    audio=flac_audio(SAMPLES),
    duration=7,
    text="yes two tickets",
    words=[{"word": word, "start": a, "end": b} for word, (a, b) in zip(["yes", "two", "tickets"], SPANS, strict=True)],
    speech=intervals(SPANS),
    teacher=[0.1, 0.2, 0.9],
    label=Label.COMPLETE,
    label_by="rule",
    label_how="what came next in the call",
    recording="call-1.wav",
    source="calls",
)
OVERLAPPING = ROW.model_copy(update={"playback": intervals([(0, 2)])})


def corrections(row, *verdicts, held_out=False):
    pairs = zip(questions_about(row), verdicts, strict=False)
    return Corrections(correction_of(row, question, verdict, held_out) for question, verdict in pairs if verdict)


def outline(rows):
    return [(row.id.removeprefix("call-1"), row.label, row.label_by, len(row.spans)) for row in rows]


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["unsure"], [("@10.30", "complete", "rule", 3)]),
        (["hold", "hold", "end"], [("@10.30", "complete", "people", 3)]),
        ([None, None, "hold"], [("@10.30", "incomplete", "people", 3)]),
        (["end"], [("@10.30", "complete", "people", 1), ("@12.50", "complete", "rule", 2)]),
        (["noise"], [("@12.50", "complete", "rule", 2)]),
        ([None, "end", "noise"], [("@10.30", "complete", "people", 2)]),
        (["noise"] * 3, [("@10.30", "noise", "people", 0)]),
        ([None, None, "not_addressed"], [("@10.30", "holds", "rule", 2), ("@14.00", "not_addressed", "people", 1)]),
    ],
)
def test_verdicts_relabel_and_divide_a_turn(verdicts, expected):
    rows = corrections(ROW, *verdicts).applied(ROW)
    assert outline(rows) == expected
    assert [Row.model_validate(row.model_dump()) for row in rows] == rows


def test_each_part_keeps_its_own_audio_words_and_teacher_scores():
    first, second = corrections(ROW, "end", "hold").applied(ROW)
    assert (first.text, first.teacher, second.text, second.teacher) == ("yes", [None], "two tickets", [None, 0.9])
    assert second.spans == [(0.3, 1.3), (1.8, 4.0)] == [(word.start, word.end) for word in second.words]
    assert np.array_equal(second.samples(), ROW.samples()[35200:]) and first.duration == 1.8


def test_a_backchannel_is_taken_off_the_front_of_a_turn_and_can_become_a_request():
    parts = corrections(OVERLAPPING, "backchannel").applied(OVERLAPPING)
    assert outline(parts) == [("@10.30", "backchannel", "people", 1), ("@12.50", "complete", "rule", 2)]
    assert [row.begins_in_playback for row in parts] == [True, False]
    assert outline(corrections(parts[0], "interrupt").applied(parts[0])) == [("@10.30", "response", "people", 1)]


def test_the_last_verdict_counts_and_unsure_takes_one_back():
    found = corrections(ROW, "end")
    found.add(corrections(ROW, "unsure").all[0])
    assert found.applied(ROW) == [ROW]


def test_a_verdict_follows_its_audio_to_another_name_and_not_its_name_to_other_audio():
    clip = ROW.model_copy(update={"id": "1"})
    found = corrections(clip, "end")
    assert len(found.applied(clip.model_copy(update={"id": "moved", "source": "elsewhere"}))) == 2
    assert not found.decides(clip.model_copy(update={"audio": flac_audio(-SAMPLES)}))


def test_a_verdict_finds_its_pause_in_a_call_that_is_cut_differently():
    spans = intervals([(0.3, 1.34), (1.8, 4.0)])
    changes = {"id": "call-1@12.50", "audio": flac_audio(SAMPLES[35200:]), "duration": 4.8, "speech": spans}
    recut, found = ROW.model_copy(update=changes | {"words": None, "teacher": None}), corrections(ROW, None, "end")
    assert outline(found.applied(recut)) == [("@12.50", "complete", "people", 1), ("@14.00", "complete", "rule", 1)]
    assert not found.decides(recut.model_copy(update={"id": "call-2@12.50"}))


def test_a_corrected_dataset_is_not_changed_again():
    found = corrections(ROW, "end", "noise", "hold")
    once = found.applied(ROW)
    assert [part for row in once for part in found.applied(row)] == once


def test_a_turn_for_the_gate_set_goes_to_the_test_split():
    found = corrections(ROW, "hold", held_out=True)
    assert found.applied(ROW)[0].split == "test" and found.held_out_groups() == {"recording calls/call-1.wav"}


@pytest.fixture
def file(tmp_path):
    file = CorrectionFile(tmp_path / "corrections.jsonl")
    for correction in corrections(ROW, "end", "hold").all:
        file.add(correction)
    return file


def test_a_file_that_an_editor_saved_reads_the_same_and_takes_more(file):
    saved = file.read()
    file.path.write_bytes(b"\xef\xbb\xbf\r\n" + file.path.read_bytes().strip().replace(b"\n", b"\r\n\r\n"))
    file.add(saved[0])
    assert file.read() == [*saved, saved[0]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"verdict":"hold"', '"verdict":"backchannel"', "line 2: the verdict on a pause is one of end, hold"),
        ('"verdict":"hold"', '"verdict":"ho', "line 2: Invalid JSON"),
        ('"format_version":1,"kind"', '"format_version":2,"renamed"', "line 1: format 2 needs a newer turncue"),
    ],
)
def test_a_damaged_line_is_named(file, old, new, cause):
    file.path.write_text(file.path.read_text().replace(old, new))
    with pytest.raises(TurncueError, match=cause):
        file.read()


def test_removing_a_caller_takes_their_lines_and_their_audio(file):
    other = ROW.model_copy(update={"audio": flac_audio(-SAMPLES), "recording": "call-2.wav"})
    file.add(kept := corrections(other, "end").all[0])
    for row in (ROW, other):
        file.keep_in_gate_set(audio_md5(row), [row])
    assert [file.remove(lambda one: one.recording == "call-1.wav") for _ in range(2)] == [2, 0]
    assert file.read() == [kept] and [path.stem for path in file.gate_files()] == [audio_md5(other)]
