"""From keys pressed on the review page to the labels that a run trains on."""

import json

import numpy as np
import pytest
import soundfile

from support.calls import assemble
from support.commands import json_lines, turncue
from support.review import answer, contrary, press, reviewing, screenshot, settle, shown_case
from turncue.audio.pcm import to_int16
from turncue.corpus.captures import encode_call
from turncue.corpus.corrections import CorrectionFile
from turncue.corpus.labelling.checking import Corrections
from turncue.corpus.labelling.vad import speech_spans
from turncue.corpus.notices import tell_nobody
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label, read_rows
from turncue.evaluation.scoring import labelled_rows

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def reviewed(sample_rows, tmp_path_factory):
    """Two calls with the user on the right, two captured ones and a clip, of which every case has been answered."""
    (data := (folder := tmp_path_factory.mktemp("review")) / "calls").mkdir()
    turns = [row for row in sample_rows if row.label is Label.COMPLETE and 2 < row.duration < 7]
    agent = sorted(turns, key=lambda row: row.spans[0][0] - row.spans[-1][1])[:3]
    brief = [row for row in sample_rows if row.label is Label.BACKCHANNEL and row.duration < 1.2]
    for number in range(4):
        call = assemble(turns[2 * number : 2 * number + 2], agent, brief, np.random.default_rng(number))[0]
        if number < 2:
            soundfile.write(data / f"{number} {MARKUP}.wav", call[:, ::-1], 16000)
        else:
            flac = encode_call(to_int16(call[:, 0]), 16000, speech_spans(call[:, 1].copy()), "bundled")
            (data / f"captured-{number}.flac").write_bytes(flac)
    soundfile.write(data / "clip.wav", turns[9].samples(), 16000)
    (data / "clips.jsonl").write_text(json.dumps({"audio": "clip.wav", "id": f"../{MARKUP}", "text": MARKUP}))
    arguments = data, "--user-channel", 1, "--workdir", folder / "work"
    file, seen = CorrectionFile(folder / "work/corrections.jsonl"), {}

    with reviewing(*arguments) as page:
        screenshot(page, "first")
        first = shown_case(page)
        page.get_by_role("button", name="Listen").wait_for()
        page.keyboard.press("Space")
        page.get_by_role("button", name="Stop").wait_for()
        press(page, "u")
        assert [one.verdict for one in file.read()] == ["unsure"]
        press(page, "ArrowLeft")
        assert page.get_by_role("button", pressed=True).inner_text().startswith("U")
        answered = answer(page, 2)
        assert answered[0]["number"] == first["number"]
        page.reload()
        settle(page)
        assert shown_case(page)["number"] == 2
        assert page.request.get(page.url.rsplit("/", 2)[0] + "/cases/0/audio").status == 404
        assert page.request.put(f"{page.url}cases/2", data={"verdict": MARKUP}).status == 422

    with reviewing(*arguments) as page:

        def choose(case):
            assert page.locator("#id").text_content() == case["id"] and page.locator("img").count() == 0
            assert page.locator("#text").text_content() == (case["text"] or "")
            name = f"{case['kind']}-{'clip' if case['text'] else 'capture' if 'captured' in case['id'] else 'call'}"
            if name not in seen:
                seen[name] = case
                if case["text"]:
                    page.emulate_media(color_scheme="dark")
                    page.set_viewport_size({"width": 390, "height": 800})
                    page.locator("summary").click()
                screenshot(page, name)
                page.emulate_media(color_scheme="light")
                page.set_viewport_size({"width": 1100, "height": 900})
            return contrary(case)

        answered += answer(page, 100, choose)
        screenshot(page, "done")
        assert page.title() == "turncue review" and page.locator("#done").is_visible()
    assert {"pause-clip", "pause-call", "pause-capture", "overlap-call", "overlap-capture"} <= seen.keys()
    return data, file, answered


def test_each_case_is_asked_once_and_saved_as_made_by_people(reviewed):
    _, file, answered = reviewed
    assert len({(case["id"], case["kind"], case["speech"][1]) for case in answered}) == len(answered)
    saved = [json.loads(line) for line in file.path.read_text().splitlines()[1:]]
    assert [(one["id"], one["verdict"]) for one in saved] == [(case["id"], case["verdict"]) for case in answered]
    assert {one["label_by"] for one in saved} == {"people"}
    doubts = [case["doubt"] for case in answered if not case["held_out"]]
    assert doubts == sorted(doubts, reverse=True)


def test_verdicts_replace_the_rules_labels_and_fill_the_gate_set(reviewed):
    data, file, answered = reviewed
    config = DataConfig(user_channel=1)
    rows = list(labelled_rows([data], config, None, tell_nobody, lambda *_: None, Corrections(file.read())))
    assert {row.label_by for row in rows} == {"people"}
    assert any("captured" in row.id and row.label is Label.BACKCHANNEL for row in rows)
    assert sum(row.label is Label.INCOMPLETE for row in rows) == sum(case["verdict"] == "hold" for case in answered)
    gate_set = [row for path in file.gate_files() for row in read_rows(path)]
    assert gate_set and {row.id for row in gate_set} == {row.id for row in rows if row.split == "test"}


def test_a_run_trains_on_the_verdicts_and_never_on_the_gate_set(reviewed, cluster):
    data, file, _ = reviewed
    settings = ["data.user_channel=1", "label={teacher: smart-turn, aligner: null}", "data.sources={'*': {use: train}}"]
    options = [f"--set={one}" for one in settings] + ["--workdir", file.path.parent, "--until", "version", "--json"]
    done = turncue("run", "--data", data, *options, env=cluster)
    dataset = file.path.parent / json_lines(done)[-1]["stages"]["version"] / "dataset"
    rows = [row for shard in dataset.glob("*.parquet") for row in read_rows(shard)]
    assert "turns have verdicts from people" in done.stderr and {row.label_by for row in rows} == {"people"}
    assert any(row.teacher for row in rows) and all(
        row.teacher[-1] is None for row in rows if len(row.teacher or []) > 0 and row.label is Label.INCOMPLETE
    )
    gate_set = {row.id for path in file.gate_files() for row in read_rows(path)}
    assert {row.split for row in rows if row.id in gate_set} == {"test"}
