import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from lhotse import Recording, RecordingSet, SupervisionSegment, SupervisionSet
from praatio import textgrid

from support.commands import turncue
from turncue import TurncueError
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label
from turncue.corpus.splits import assign_tape_splits
from turncue.evaluation.metrics.word_errors import word_error_rate
from turncue.tape.config import CallConfig, SpeechConfig
from turncue.tape.data.dataset import make_tapes, read_tapes, write_tapes
from turncue.tape.data.sources import find_parts, sample_dialogues
from turncue.tape.format.entries import Kind, as_lines

SIDES = {
    "A": [(0.0, 0.3, "where"), (0.3, 0.6, "is"), (0.6, 1.0, "it"), (2.0, 2.3, "yeah")],
    "B": [(1.4, 1.8, "over"), (1.8, 2.6, "there"), (2.6, 3.0, "somewhere")],
}
SPEECH = SpeechConfig(recogniser="openai/whisper-tiny", beams=2)
TAPE = "<user>where is it [C.LISTEN] <user><SIL>\n[S.SPEAK] over there [C.SPEAK] <user>yeah [C.SPEAK] somewhere"


def made(*paths, **settings):
    parts = find_parts(paths)
    return [make_tapes(part, CallConfig(**settings), SPEECH) for part in parts]


def tapes(*paths):
    return [as_lines(tape.entries) for part in made(*paths) for tape in part.tapes]


def as_switchboard(folder):
    for side, words in SIDES.items():
        lines = [f"sw1{side}-ms98-a-0001\t{a} {b}  {word}" for a, b, word in [*words, (3.0, 4.0, "[silence]")]]
        (folder / f"sw1{side}-ms98-a-word.text").write_text("\r\n".join(lines) + "\r\n\r\n")
    return folder / "sw1A-ms98-a-word.text"


def grid(path, tiers):
    whole = textgrid.Textgrid()
    for name, words in tiers.items():
        whole.addTier(textgrid.IntervalTier(name, words, 0, 4))
    whole.save(str(path), "long_textgrid", True)
    return path


def as_one_textgrid(folder):
    tiers = {f"{side} - words": words for side, words in SIDES.items()} | {"A - phones": [(0, 1, "W")]}
    path = grid(folder / "call_1.TextGrid", tiers)
    path.write_text(path.read_text(), "utf-16")  # as Praat saves it
    return path


def as_two_textgrids(folder):
    return min(grid(folder / f"call_{side}.TextGrid", {"speech": words}) for side, words in SIDES.items())


def as_lhotse(folder):
    soundfile.write(audio := folder / "gone.wav", np.zeros((64000, 2)), 16000)
    RecordingSet([Recording.from_file(audio, "call")]).to_file(folder / "x_recordings_all.jsonl.gz")
    audio.unlink()
    segments = [
        SupervisionSegment(f"{channel}-{a}", "call", a, b - a, channel, word)
        for channel, words in enumerate(SIDES.values())
        for a, b, word in words
    ]
    SupervisionSet(segments).to_file(path := folder / "x_supervisions_all.jsonl.gz")
    return path


def as_word_lists(folder):
    rows = [
        {
            "conversation": "call",
            "channel": side,
            **dict(zip(("start", "end", "word"), zip(*words, strict=True), strict=True)),
        }
        for side, words in SIDES.items()
    ]
    pq.write_table(pa.Table.from_pylist(rows), path := folder / "words.parquet")
    return path


def as_utterances(folder):
    rows = [
        {"Conversation": 7, "Speaker": side, "Start": str(a), "End": b, "Text": word}
        for side, words in SIDES.items()
        for a, b, word in reversed(words)
    ]
    (path := folder / "calls.json").write_text(json.dumps(rows, indent=2), "utf-8-sig")
    return path


@pytest.mark.parametrize(
    "write", [as_switchboard, as_one_textgrid, as_two_textgrids, as_lhotse, as_word_lists, as_utterances]
)
def test_every_layout_gives_the_same_tape_as_a_file_and_in_a_folder(tmp_path, write):
    assert tapes(write(tmp_path)) == tapes(tmp_path) == [TAPE]


def test_both_layouts_of_chats(tmp_path):
    said = [("system", "Be brief."), ("human", "Hi."), ("gpt", "Hello.")]
    (tmp_path / "a.json").write_text(json.dumps([{"conversations": [{"from": a, "value": b} for a, b in said]}]))
    parts = [{"role": "User", "content": [{"type": "text", "text": "Hi."}]}, {"role": "assistant", "content": "Hello."}]
    (tmp_path / "b.jsonl").write_text(f"\n{json.dumps({'messages': parts})}\n\n")
    assert tapes(tmp_path) == ["<user>Hi.\n[S.SPEAK] Hello. [S.LISTEN.N]"] * 2


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"messages": []}\n{"messages": [', "line 2: not JSON"),
        ("a.json", '[{"text": "hello"}]', "its rows must have messages"),
        ("a.parquet", "text", "not a Parquet file"),
        ("a.TextGrid", "text", "not a TextGrid"),
        ("a.csv", "text", "holds no chats and no timed transcripts"),
        ("a.wav", "", "needs a timed transcript"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(TurncueError, match=f"^{re.escape(str(tmp_path / name))}: .*{cause}"):
        find_parts([tmp_path / name])


def test_a_bad_call_is_named_and_costs_no_other(tmp_path):
    rows = json.loads(as_utterances(tmp_path).read_bytes())
    rows += [rows[0] | {"Conversation": "alone"}, rows[0] | {"Conversation": "ms", "End": 64000}]
    rows += [rows[0] | {"Conversation": "blank", "End": None}]
    (tmp_path / "calls.json").write_text(json.dumps(rows))
    (part,) = made(tmp_path)
    assert len(part.tapes) == 1
    causes = {"calls alone": "two speakers", "calls ms": "times are in seconds", "calls blank": "numbers of seconds"}
    assert [causes[bad.row] in bad.cause for bad in part.bad] == [True] * 3


def test_tapes_are_stored_whole_and_every_split_gets_some(tmp_path):
    stored = [tape for part in made(sample_dialogues()) for tape in part.tapes]
    write_tapes(stored, tmp_path / "tapes.parquet")
    assert list(read_tapes(tmp_path / "tapes.parquet")) == stored
    few = [{"source": "calls", "group": name} for name in "abc"]
    assert sorted(assign_tape_splits(few, DataConfig()).values()) == ["dev", "test", "train"]


def test_with_audio_the_user_is_what_the_recogniser_hears_unless_it_hears_something_else(tmp_path, sample_rows):
    rows = [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2][:2]
    channels, lines = np.zeros((16000 * 14, 2), np.float32), []
    for channel, (row, side, at) in enumerate(zip(rows, ("user", "agent"), (1, 8), strict=True)):
        channels[16000 * at :, channel][: len(row.samples())] = row.samples()
        lines.append(
            {"conversation": "sw7", "speaker": side, "start": at, "end": at + row.duration, "text": row.text.upper()}
        )
    (tmp_path / "calls.json").write_text(json.dumps(lines))
    soundfile.write(tmp_path / "sw007.wav", channels, 16000)
    ((tape,),) = (part.tapes for part in made(tmp_path, max_word_error_rate=0.5))
    heard, spoken = (" ".join(e.text for e in tape.entries if e.kind is kind) for kind in (Kind.USER, Kind.AGENT))
    assert spoken == rows[1].text.upper()
    assert len(heard) > 10 and not heard.isupper()
    (in_words,) = make_tapes(
        find_parts([tmp_path])[0], CallConfig(max_word_error_rate=0.5), SPEECH, perception="word"
    ).tapes
    words = [entry.text for entry in in_words.entries if entry.kind is Kind.USER]
    assert " " not in "".join(words) and word_error_rate([heard], [" ".join(words)]) < 0.35
    soundfile.write(tmp_path / "sw007.wav", channels[:, ::-1], 16000)
    assert made(tmp_path, max_word_error_rate=0.5)[0].tapes == [tape]
    (part,) = find_parts([tmp_path], DataConfig(user_channel=0))
    assert "word error rate" in make_tapes(part, CallConfig(), SPEECH).bad[0].cause


def test_show(tmp_path):
    as_switchboard(tmp_path)
    done = turncue("tape", "show", tmp_path, "--call", "SW1")
    assert "BC user 2.00-2.30           user: yeah" in done.stdout
    assert done.stdout.endswith(TAPE.replace("where is it", "where [C.LISTEN] <user>is [C.LISTEN] <user>it") + "\n")
    assert turncue("tape", "show", tmp_path, "--call", "x").stderr == "turncue: x: the data has no such call or chat\n"


def test_the_original_files_give_the_tapes_of_their_parquet(real_data):
    for originals, table in (("switchboard_original", "switchboard_words"), ("primock57_original", "primock57")):
        found = {tape.id: tape.entries for part in made(real_data / "text" / originals) for tape in part.tapes}
        part = find_parts([real_data / "text" / f"{table}.parquet"])[0]
        compared = [t for t in make_tapes(part, CallConfig(), SpeechConfig()).tapes if t.id in found]
        assert compared
        for tape in compared:
            for kind in (Kind.USER, Kind.AGENT):
                words = [" ".join(e.text for e in one if e.kind is kind) for one in (tape.entries, found[tape.id])]
                assert words[0] == words[1]
