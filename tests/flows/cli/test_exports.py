import asyncio
import io
import json
import subprocess

import numpy as np
import pytest
import soundfile
import soxr
from praatio import textgrid

from support.commands import BIN, json_lines, turncue
from support.listening import assert_same, hear, of_type
from turncue.audio.pcm import to_int16, to_mulaw
from turncue.integrations.eot_bench import Adapter


@pytest.fixture
def call(two_turns, tmp_path):
    soundfile.write(path := tmp_path / "$\\frac{a$ <b> 话.wav", two_turns, 16000)
    return path


def test_labels_open_in_audacity_and_praat(call, two_turns):
    for name in ("labels.txt", "labels.TextGrid"):
        events = json_lines(turncue("detect", call, "--json", "--labels", call.with_name(name)))
    speech = [(end["start"], end["end"], f"turn {end['turn']}") for end in of_type(events, "turn_end")]
    assert len(speech) == 2
    lines = [line.split("\t") for line in call.with_name("labels.txt").read_text().splitlines()]
    assert [(float(start), float(end), text) for start, end, text in lines if start != end] == speech
    assert len(lines) == len(events) + 2
    grid = textgrid.openTextgrid(str(call.with_name("labels.TextGrid")), False, reportingMode="error")
    assert list(map(tuple, grid.getTier("speech").entries)) == speech
    assert [point.time for point in grid.getTier("events").entries] == sorted({event["time"] for event in events})
    assert grid.maxTimestamp == pytest.approx(len(two_turns) / 16000, abs=1e-6)


def test_a_plot_keeps_the_files_name_as_text(call):
    done = turncue("detect", call, "--plot", picture := call.with_name("plot.svg"), "--playback", "0-1")
    assert (done.returncode, done.stderr, done.stdout.count("p_end")) == (0, "", 0)
    assert "$\\frac{a$ &lt;b&gt;" in picture.read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--plot", "a.wav"], ".png"), (["--labels", "a.wav"], "Audacity"), (["b.wav", "--plot", "a.png"], "one file")],
)
def test_an_export_that_cannot_work_is_refused_first(call, options, cause):
    done = turncue("detect", call, *options, cwd=call.parent)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


def test_a_pipe_gets_its_events_while_it_is_still_open(detector, two_turns):
    line = to_mulaw(soxr.resample(two_turns, 16000, 8000)).tobytes()
    command = [BIN / "turncue", "detect", "-", "--json", "--rate", "8000", "--encoding", "mulaw"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(line[:24000])
        first = process.stdout.readline()
        printed = [first, *process.communicate(line[24000:])[0].splitlines()]
    expected = hear(detector, [line], sample_rate=8000, encoding="mulaw")
    assert_same(list(map(json.loads, printed)), [event | {"file": "-"} for event in expected])


def test_a_wav_file_on_a_pipe_is_not_taken_for_samples(call):
    done = subprocess.run([BIN / "turncue", "detect", "-"], input=call.read_bytes(), capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"give its name" in done.stderr


def test_the_eot_bench_adapter_is_causal_and_scores_every_span_to_its_end(two_turns):
    spans = [{"start": 0.5, "end": 0.55}, {"start": 1, "end": 1.25}, {"start": 3, "end": 3.3}]

    def predicted(audio):
        row = {"id": "a", "audio": audio, "silence_spans": spans}
        return asyncio.run(Adapter().predict_turn(row, inference_interval=0.1))["prediction_rows"]

    soundfile.write(file := io.BytesIO(), to_int16(two_turns), 16000, format="WAV")
    rows = predicted({"bytes": file.getvalue()})
    assert [(row["span_index"], row["silence_dur"], row["label"]) for row in rows] == [
        *((1, silence_s, "hold") for silence_s in (0, 0.1, 0.2, 0.25)),
        *((2, silence_s, "eot") for silence_s in (0, 0.1, 0.2, 0.3)),
    ]
    until_then = to_int16(two_turns)[: round(16000 * 3.3)] / np.float32(32768)
    assert predicted({"array": until_then, "sampling_rate": 16000}) == rows
    assert len({row["p_eot"] for row in rows}) > 4
