import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr

from turncue import TurncueError
from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.notices import BadRow
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label, read_rows, write_rows

CLEAN = 'audio,text,speaker,label,start,end\nclips/a.wav,"Yes, please",s1,complete,0.5,1.5\nclips/b.flac,I was,s2,incomplete,,\n'
ROWS = [("Yes, please", "s1", "complete", 1.0), ("I was", "s2", "incomplete", 2.0)]


@pytest.fixture
def folder(tmp_path, two_turns):
    (tmp_path / "clips").mkdir()
    soundfile.write(tmp_path / "clips/a.wav", soxr.resample(two_turns[:32000], 16000, 44100), 44100)
    soundfile.write(tmp_path / "clips/b.flac", np.stack([two_turns[:32000], np.zeros(32000)], 1), 16000)
    return tmp_path


def read(*paths, **config):
    outcomes = [outcome for batch in find_batches(paths) for outcome in ingest(batch, DataConfig(**config))]
    return [row for row in outcomes if not isinstance(row, BadRow)], [
        bad for bad in outcomes if isinstance(bad, BadRow)
    ]


def manifest(folder, text, name="list.csv", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "```csv\n" + CLEAN.replace("Yes, ", "Yes,\xa0").replace("0.5", "\uff10.\uff15") + "```\n",
        "Audio from March\n\n" + CLEAN.replace("\nclips/b", "\n\n,,,,,\nclips/b"),
        CLEAN.replace("audio,text,speaker,label", "File Name, Transcript ,SPEAKER-ID,Label").replace(
            "complete,0", " Complete ,0"
        ),
        CLEAN.replace("clips/", "clips\\").replace(",,\n", ",NA,null\n"),
        "sep=;\npath;text;speaker;label;start;end\nclips/a.wav;Yes, please;s1;complete;0,5;1,5\nclips/b.flac;I was;s2;incomplete\n",
        "text\tpath\tspeaker\tlabel\toffset\tduration\nYes, please\tclips/a.wav\ts1\tcomplete\t.5\t1\nI was\tclips/b.flac\ts2\tincomplete\n",
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(folder, text):
    rows, bad = read(manifest(folder, text))
    assert ([(row.text, row.speaker, row.label, row.duration) for row in rows], bad) == (ROWS, [])


def test_json_lines_and_hugging_face_parquet_give_those_rows_too(folder):
    records = [
        {"text": "Yes, please", "speaker": "s1", "label": "complete", "start": 0.5, "end": 1.5, "audio": "clips/a.wav"},
        {"text": "I was", "speaker": "s2", "label": "incomplete", "start": None, "end": None, "audio": "clips/b.flac"},
    ]
    paths = [manifest(folder, "\n\n".join(map(json.dumps, records)), "list.jsonl"), folder / "rows.parquet"]
    records[0]["audio"] = {"bytes": (folder / "clips/a.wav").read_bytes(), "path": "gone.wav"}
    records[1]["audio"] = {"bytes": None, "path": "clips/b.flac"}
    pq.write_table(pa.Table.from_pylist(records), paths[1], row_group_size=1)
    rows, bad = read(*paths)
    assert ([(row.text, row.speaker, row.label, row.duration) for row in rows], bad) == (ROWS + ROWS, [])
    assert [row.sample_rate for row in rows[:2]] == [44100, 16000]
    assert folder / "clips/b.flac" in [file for batch in find_batches(paths[1:]) for file in batch.files()]


def test_a_folder_gives_every_clip_once_whether_or_not_its_metadata_lists_it(folder):
    manifest(folder, "file_name,text\nclips/a.wav,hello\n", "metadata.csv")
    (folder / "clips/._a.wav").write_bytes(b"left by macOS")
    (folder / "notes.txt").write_text("not audio")
    rows, bad = read(folder)
    assert ([(row.recording, row.text) for row in rows], bad) == (
        [("clips/a.wav", "hello"), ("clips/b.flac", None)],
        [],
    )


def test_a_channel_can_be_chosen(folder):
    rows, _ = read(manifest(folder, "audio,channel\nclips/b.flac,0\nclips/b.flac,1\n"))
    assert [bool(row.samples().any()) for row in rows] == [True, False]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("clips/gone.wav,,,,,", "clips/gone.wav: no such file"),
        ("list.csv,,,,,", "list.csv: not an audio file"),
        ("clips/a\0.wav,,,,,", "null byte"),
        (",text,,,,", "names no audio"),
        ("clips/a.wav,,,finished,,", "label 'finished' is not one of complete"),
        ("clips/a.wav,,,,1.5,0.5", "end 0.5 is not after start 1.5"),
        ("clips/a.wav,,,,500,1500", "outside the audio"),
        ("clips/a.wav,,,,soon,", "start 'soon' is not a number"),
        ('clips/a.wav,,,,"1,250",', "ambiguous"),
        ("clips/a.wav,yes, please,s1,complete,0,1", "7 cells under 6 columns"),
        ('clips/a.wav,"never closed,,,,', "broken quoting"),
    ],
)
def test_a_bad_row_is_listed_with_its_line_and_cause(folder, line, cause):
    rows, bad = read(manifest(folder, f"{CLEAN}{line}\n"))
    assert len(rows) == 2
    assert [row.row for row in bad] == [f"{folder}/list.csv line 4"]
    assert cause in bad[0].cause


def test_spans_must_fit_the_audio(folder):
    lines = [{"audio": "clips/a.wav", "speech": spans} for spans in ([[0.2, 1.0]], [[200, 1000]], [[0, 1], [0.5, 2]])]
    rows, bad = read(manifest(folder, "\n".join(map(json.dumps, lines)), "list.jsonl"))
    assert [row.spans for row in rows] == [[(0.2, 1.0)]]
    assert "times are in seconds" in bad[0].cause
    assert "overlap" in bad[1].cause


@pytest.mark.parametrize(
    ("name", "text", "encoding", "cause"),
    [
        ("list.csv", CLEAN, "utf-16", "not UTF-8"),
        ("list.csv", "a,b\n1,2\n", "utf-8", "no header names an audio column"),
        ("list.csv", "audio,text\n", "utf-8", "has no rows"),
        ("list.json", '[\n{"audio": "a.wav"},\n]', "utf-8", "each line must hold one"),
        ("rows.parquet", "text", "utf-8", "not a Parquet file"),
        ("clip.wav", "text", "utf-8", "not an audio file"),
    ],
)
def test_a_file_that_cannot_be_data_is_refused_before_any_work(folder, name, text, encoding, cause):
    with pytest.raises(TurncueError, match=f"{name}: .*{cause}"):
        find_batches([manifest(folder, text, name, encoding)])


def test_a_role_replaces_the_labels_of_its_source(folder):
    rows, _ = read(manifest(folder, CLEAN), sources={"LI*": {"role": "holds"}})
    assert {(row.label, row.label_by) for row in rows} == {(Label.HOLDS, "rule")}


def test_a_dataset_can_be_data_again(folder, sample_rows):
    write_rows(sample_rows[:5], folder / "rows.parquet")
    assert list(read_rows(folder / "rows.parquet")) == sample_rows[:5]
    kept = {"id", "text", "speech", "label", "label_by", "speaker", "source", "intent_time"}
    again, _ = read(folder / "rows.parquet")
    assert [row.model_dump(include=kept) for row in again] == [row.model_dump(include=kept) for row in sample_rows[:5]]


def test_the_vad_finds_the_pauses_that_synthesis_put_in(sample_rows):
    rows = [row for row in sample_rows if row.label is Label.COMPLETE and row.duration > 2]
    found = [label(row.model_copy(update={"speech": None, "label": None}), LabelConfig()) for row in rows]
    assert {(row.label, row.label_by) for row in found} == {(Label.COMPLETE, "rule")}
    errors = [
        min(abs(end - other) for _, other in mine.spans)
        for row, mine in zip(rows, found, strict=True)
        for (_, end), (resume, _) in zip(row.spans, [*row.spans[1:], (99, 99)], strict=True)
        if resume - end > 0.25
    ]
    assert len(errors) > 50
    assert np.mean(np.array(errors) < 0.08) > 0.9


def test_without_speech_an_unlabelled_row_is_noise_and_a_labelled_one_is_bad(sample_rows):
    noise = next(row for row in sample_rows if row.label is Label.NOISE).model_copy(update={"speech": None})
    assert label(noise.model_copy(update={"label": None}), LabelConfig()).label is Label.NOISE
    assert "no speech" in label(noise.model_copy(update={"label": Label.COMPLETE}), LabelConfig()).cause


def test_easy_turn_lists_carry_their_label_in_the_text(folder):
    lines = [
        {"key": "k", "wav": "./clips/a.wav", "txt": f"你好<{tag}>", "lang": "zh"} for tag in ("INCOMPLETE", "WAIT")
    ]
    rows, _ = read(manifest(folder, "\n".join(map(json.dumps, lines)), "test.list"))
    assert [(row.text, row.label) for row in rows] == [("你好", "incomplete"), ("你好", "complete")]


def test_eot_bench_rows_give_speech_between_their_silences(folder, two_turns):
    audio = {"array": two_turns[:32000].tolist(), "sampling_rate": 16000}
    silences = [
        [{"start": 0.5, "end": 0.9, "label": None}, {"start": 1.5, "end": 1.8, "label": last}]
        for last in (None, "hold")
    ]
    pq.write_table(
        pa.Table.from_pylist([{"audio": audio, "silence_spans": spans} for spans in silences]), folder / "en.parquet"
    )
    rows, _ = read(folder / "en.parquet")
    assert [(row.spans, row.label) for row in rows] == [
        ([(0, 0.5), (0.9, 1.5)], "complete"),
        ([(0, 0.5), (0.9, 1.5), (1.8, 2)], "incomplete"),
    ]
    assert list(find_batches([folder / "en.parquet"])[0].files()) == [folder / "en.parquet"]
