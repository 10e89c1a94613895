"""The network sleeps through silence, and loses no turn by it."""

import io

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

from support.listening import assert_same, hear, of_type, silence
from turncue import Detector
from turncue.audio.effects import at_level, coloured_noise, room_tone


def hiss(seconds, level_db):
    return at_level(coloured_noise(np.random.default_rng(0), round(16000 * seconds), 0), level_db)


def steps_run(detector, audio):
    with detector.stream() as stream:
        stream.push(audio)
        return detector.engine.slots.positions[stream.slot]


@pytest.mark.parametrize("line", [silence(20), hiss(20, -60), hiss(20, -35) + np.float32(0.1)])
def test_a_quiet_line_hardly_runs_the_network_and_frames_keep_coming(detector, line):
    frames = hear(detector, [line], frames=True)
    assert [frame["time"] for frame in frames] == pytest.approx(0.08 * np.arange(1, 251))
    assert frames[-1]["loudness"] == pytest.approx(10 * np.log10(max(1e-10, line[-1280:].var())), abs=0.1)
    assert steps_run(detector, line) < 5


def test_a_bundle_with_no_such_settings_hears_every_step(sleepless):
    assert steps_run(sleepless, silence(4)) == 50


def test_speech_from_the_first_sample_is_heard_as_if_it_never_slept(detector, sleepless, two_turns):
    first, _ = of_type(hear(sleepless, [two_turns]), "turn_end")
    call = two_turns[round(16000 * (first["start"] + 0.2)) : round(16000 * (first["time"] + 0.5))]
    assert_same(hear(detector, [call]), hear(sleepless, [call]))


def test_every_eagerness_sees_the_same_probabilities(detector, two_turns):
    low, high = (
        [frame["p_end"] for frame in of_type(hear(detector, [two_turns], eagerness=level, frames=True), "frame")]
        for level in ("low", "high")
    )
    assert low == high
    assert steps_run(detector, two_turns) < 0.8 * len(low)


def test_torch_sleeps_and_wakes_as_onnx_runtime_does(detector, two_turns):
    pytest.importorskip("torch")
    call = np.concatenate([silence(1), two_turns])
    in_onnx, in_torch = (of_type(hear(one, [call]), "turn_end") for one in (detector, Detector.load(device="cpu")))
    assert len(in_onnx) == 2
    assert [end["time"] for end in in_torch] == pytest.approx([end["time"] for end in in_onnx], abs=0.081)


@pytest.mark.parametrize(("gain_db", "snr_db"), [(0, 60), (-20, 60), (0, 5)])
def test_no_real_answer_is_slept_through(detector, sleepless, real_data, gain_db, snr_db):
    rng, calls = np.random.default_rng(0), []
    for cell in pq.read_table(real_data / "speech/commands.parquet", filters=[("split", "=", "dev")])["audio"][:24]:
        word = soundfile.read(io.BytesIO(cell["bytes"].as_py()), dtype="float32")[0]
        call = np.concatenate([room_tone(rng, word, 32000), word, room_tone(rng, word, 16000)])
        noise = hiss(len(call) / 16000, 10 * np.log10(word.var()) - snr_db)
        calls.append((call + noise) * np.float32(10 ** (gain_db / 20)))
    heard, heard_awake = (
        [bool(events) for events in one.push_many([one.stream() for _ in calls], calls)]
        for one in (detector, sleepless)
    )
    assert sum(heard_awake) >= 20
    assert all(now or not then for now, then in zip(heard, heard_awake, strict=True))
