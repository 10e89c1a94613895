"""Public corpora's layouts, and folders as people keep them. No label is guessed where the data gives one."""

import json
import zipfile

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.commands import turncue
from support.data import read, write
from turncue import TurncueError
from turncue.corpus.rules import DataConfig
from turncue.corpus.splits import assign_splits, group_of


@pytest.fixture
def clips(tmp_path, speech):
    return [write(tmp_path, f"c{number}.wav", speech) for number in (1, 2)]


def labels(rows):
    return sorted((row.recording, row.label) for row in rows)


def spreadsheet(path, rows):
    cells = "".join(
        "<row>" + "".join(f'<c t="inlineStr"><is><t>{cell}</t></is></c>' for cell in row) + "</row>" for row in rows
    )
    link = '<Relationships><Relationship Id="r" Type="{}" Target="{}"/></Relationships>'
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", link.format(f"{kinds}/officeDocument", "xl/workbook.xml"))
        book.writestr("xl/_rels/workbook.xml.rels", link.format(f"{kinds}/worksheet", "worksheets/sheet1.xml"))
        sheets = '<sheets><sheet name="Clips" sheetId="1" r:id="r"/></sheets>'
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kinds}">{sheets}</workbook>')
        book.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>")


def test_smart_turns_rows_keep_their_labels_and_language(tmp_path, clips):
    audio = {"bytes": clips[0].read_bytes(), "path": "a.flac"}
    given = [(True, "eng"), (False, "zho")]
    rows = [{"audio": audio, "language": code, "endpoint_bool": ended, "midfiller": False} for ended, code in given]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "train-00000-of-00001.parquet")
    rows, _ = read(tmp_path / "train-00000-of-00001.parquet")
    assert [(row.label, row.language) for row in rows] == [("complete", "en"), ("incomplete", "zh")]


@pytest.mark.parametrize(
    ("names", "sources"),
    [
        (["speechocean762", "clinc150", "an4"], {"speechocean762", "clinc150", "an4"}),
        (["00000", "train-00001-of-00100", "part_100", "chunk001"], {"corpora"}),
        (["part099", "part100", "speechocean762"], {"corpora", "speechocean762"}),
    ],
)
def test_shards_are_one_source_and_a_name_that_ends_in_a_number_is_its_own(tmp_path, clips, names, sources):
    (folder := tmp_path / "corpora").mkdir()
    for name in names:
        table = pa.Table.from_pylist([{"id": name, "audio": {"bytes": clips[0].read_bytes(), "path": "a.wav"}}])
        pq.write_table(table, folder / f"{name}.parquet")
    assert {row.source for row in read(folder)[0]} == sources


def test_folders_that_are_named_after_labels_give_them(tmp_path, speech):
    names = {"eng/complete-midfiller/a.flac": "complete", "eng/incomplete-endfiller/b.flac": "incomplete"}
    for name in names:
        write(tmp_path, name, speech)
    assert labels(read(tmp_path)[0]) == sorted(names.items())


def easy_turn_line(wav, tag):
    return json.dumps({"key": tag, "wav": wav, "txt": f"你好<{tag.upper()}>", "lang": "<CN>", "speaker": "<NONE>"})


def test_easy_turns_folder_is_read_through_its_lists(tmp_path, speech):
    for kind in ("incomplete", "wait"):
        write(tmp_path, f"{kind}/real/1.wav", speech)
        write(tmp_path, f"{kind}/{kind}_test.list", easy_turn_line(f"./{kind}/real/1.wav", kind))
    rows, bad = read(tmp_path)
    assert ([(row.text, row.label) for row in rows], bad) == ([("你好", "incomplete"), ("你好", "complete")], [])


def test_easy_turns_tags_are_no_speaker_and_chinese(tmp_path, clips):
    (row,), _ = read(write(tmp_path, "raw.list", easy_turn_line("./c1.wav", "complete")))
    assert (row.speaker, row.language) == (None, "zh")


@pytest.mark.parametrize("name", ["labels.csv", "metadata.xlsx", "annotations.json"])
def test_any_manifest_in_a_folder_is_read(tmp_path, clips, name):
    rows = [("file", "label"), ("c1.wav", "incomplete"), ("c2.wav", "backchannel")]
    if name.endswith("xlsx"):
        spreadsheet(tmp_path / name, [("Clips from March",), *rows])
    elif name.endswith("json"):
        write(tmp_path, name, json.dumps([dict(zip(rows[0], row, strict=True)) for row in rows[1:]], indent=2))
    else:
        write(tmp_path, name, "\n".join(map(",".join, rows)))
    assert labels(read(tmp_path)[0]) == rows[1:]


def test_manifests_of_the_same_clips_are_joined_unless_they_disagree(tmp_path, clips):
    write(tmp_path, "metadata.csv", "file_name,text,label\nc1.wav,hello,\nc2.wav,so,complete\n")
    write(tmp_path, "review.csv", "path,label\nc1.wav,incomplete\nc2.wav,incomplete\n")
    (row,), (bad,) = read(tmp_path)
    assert (row.text, row.label) == ("hello", "incomplete")
    assert "'complete', but 'incomplete' in" in bad.cause


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("review.csv", "take,done\nc1,yes\nc2,no\n", "review.csv: no header names an audio column.*'take'"),
        ("notes.txt", "c1.wav complete\nc2.wav incomplete\n", "notes.txt: plain text is no manifest"),
        ("metadata.csv", "audio,verdict\nc1.wav,complete\nc2.wav,incomplete\n", "'verdict' holds labels"),
    ],
)
def test_labels_that_are_not_understood_stop_the_run(tmp_path, clips, name, text, cause):
    write(tmp_path, name, text)
    with pytest.raises(TurncueError, match=cause):
        read(tmp_path)


@pytest.mark.parametrize("line", ["c2.wav,yes, and,incomplete", "C2.WAV,so,incomplete", 'c2.wav,"so,incomplete'])
def test_the_audio_of_a_bad_row_stays_out(tmp_path, clips, line):
    write(tmp_path, "metadata.csv", f"file_name,text,label\nc1.wav,hello,complete\n{line}\n")
    rows, bad = read(tmp_path)
    assert (labels(rows), len(bad)) == ([("c1.wav", "complete")], 1)


def test_other_names_for_columns_are_read(tmp_path, clips):
    (row,), _ = read(write(tmp_path, "list.csv", "audioFile,labels,speaker_name,End (s)\nc1.wav,hold,Kim,0:01.2\n"))
    assert (row.label, row.speaker, row.duration) == ("incomplete", "Kim", 1.2)


def test_eval_says_what_it_passed_over(tmp_path, clips):
    write(tmp_path, "metadata.csv", "file_name,mood\nc1.wav,calm\n")
    write(tmp_path, "egress.json", '{"egress_id": "EG_1"}')
    for name in ("a.dss", "b.dss"):
        write(tmp_path, name, "dictation")
    done = turncue("eval", tmp_path, "--no-smart-turn", "--json", cwd=tmp_path)
    assert done.returncode == 0
    assert "skipped 2 files (2 .dss)" in done.stderr
    assert "metadata.csv: columns not read: mood" in done.stderr
    assert "egress.json: not understood as a manifest" in done.stderr
    assert "no manifest lists 1 of its audio files" in done.stderr


def test_common_voice_is_read_as_it_is_downloaded(tmp_path, speech):
    said = {"train": '"Come in, she said.', "dev": 'It was "late"', "test": '"No," he said', "invalidated": "Mumble"}
    lines = {name: f"{name}er\t{name}.wav\t{text}\t2\t0\ten\n" for name, text in said.items()}
    lines["train"] += 'trainer\tmore.wav\tand sit down"\t2\t0\ten\n'
    lines["validated"] = lines["test"] + lines["dev"] + lines["train"] + "tester\textra.wav\tAgain\t2\t0\ten\n"
    for name, text in lines.items():
        write(tmp_path, f"{name}.tsv", f"client_id\tpath\tsentence\tup_votes\tdown_votes\tlocale\n{text}")
    for name in (*said, "more", "extra"):
        write(tmp_path, f"clips/{name}.wav", speech)
    write(tmp_path, "clip_durations.tsv", "clip\tduration[ms]\ninvalidated.wav\t1500\n")

    assert [row.text for row in read(tmp_path / "train.tsv")[0]] == [said["train"], 'and sit down"']
    rows, bad = read(tmp_path)
    splits = assign_splits(described := [row.model_dump() for row in rows], DataConfig())
    assert (len(rows), bad) == (5, [])
    found = {(row["speaker"], splits[group_of(row)]) for row in described}
    assert found == {("trainer", "train"), ("dever", "dev"), ("tester", "test")}


def test_a_row_for_each_pause_gives_a_row_for_each_turn(tmp_path, speech):
    for name in ("a.wav", "b.wav"):
        write(tmp_path, name, np.tile(np.pad(speech, (0, 8000)), 3))
    pauses = "a.wav,3.5,4,eot\nb.wav,1.5,2,soon\na.wav,1.5,2,hold\nb.wav,3.5,4,eot\na.wav,5.5,6,hold\n"
    rows, (bad,) = read(write(tmp_path, "pauses.csv", f"audio_file,pause_start,pause_end,label\n{pauses}"))
    assert [(row.label, row.duration, [end for _, end in row.spans]) for row in rows] == [
        ("complete", 4, [1.5, 3.5]),
        ("incomplete", 2, [1.5]),
    ]
    assert "the pauses of b.wav are left out: label 'soon'" in bad.cause


@pytest.mark.parametrize("name", ["list.csv", "list.parquet"])
def test_rows_that_alternate_between_files_decode_each_once(tmp_path, clips, monkeypatch, name):
    rows = [{"audio": clips[n % 2].name, "start": n / 500, "end": 1, "label": "noise"} for n in range(420)]
    write(tmp_path, "list.csv", "\n".join(",".join(map(str, row)) for row in [rows[0], *map(dict.values, rows)]))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "list.parquet", row_group_size=50)
    opened, real_open = [], av.open
    monkeypatch.setattr(av, "open", lambda *given, **options: opened.append(1) or real_open(*given, **options))
    assert len(read(tmp_path / name)[0]) == 420
    assert len(opened) == 2


@pytest.mark.parametrize("rows", ["audio\nc.wav\n", "audio,id\nc.wav,1\n"])
def test_ids_are_unique_across_manifests(tmp_path, speech, rows):
    for split in ("train", "test"):
        write(tmp_path, f"{split}/c.wav", speech)
        write(tmp_path, f"{split}/metadata.csv", rows)
    for paths in ([tmp_path], tmp_path.glob("*/metadata.csv")):
        found, _ = read(*paths)
        assert len({row.id for row in found}) == 2
        assert {row.split for row in found} == {"train", "test"}


@pytest.mark.parametrize("turns_each", [1, 5])
def test_seventy_turns_are_split_so_that_they_can_be_judged(turns_each):
    unknown = dict.fromkeys(("recording", "split"))
    rows = [
        {"id": str(n), "source": "calls", "speaker": f"s{n // turns_each}", "label": "complete", **unknown}
        for n in range(70)
    ]
    splits = assign_splits(rows, DataConfig())
    sizes = {name: sum(splits[group_of(row)] == name for row in rows) for name in ("train", "dev", "test")}
    assert min(sizes.values()) >= 17
    assert sizes["train"] >= 30
