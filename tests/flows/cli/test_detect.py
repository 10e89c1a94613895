"""`turncue detect` on the files that people really have."""

import json
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest
import soundfile

from support.audio_files import encoded, mutations
from support.calls import assemble
from support.commands import BIN, json_lines, turncue, wait_for
from support.listening import hear, of_type
from turncue import TurncueError
from turncue.audio.files import read_recording
from turncue.core.clock import STEP_SAMPLES
from turncue.corpus.schema import Label
from turncue.streaming.recordings import detect_file, parse_playback


@pytest.fixture(scope="module")
def sides(sample_rows):
    """A call's user, who has the agent's echo, and its agent."""
    turns = [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2]
    return assemble(turns[:3], turns[3:9], [], np.random.default_rng(0), echo=True)


def test_one_talker_is_heard_however_the_channels_hold_them(detector, two_turns, tmp_path):
    far = np.convolve(two_turns, np.exp(-np.arange(800) / 200) * np.random.default_rng(0).normal(0, 0.03, 800))
    hiss = np.random.default_rng(1).normal(0, 0.002, len(two_turns))
    recordings = {
        "eight.wav": two_turns[:, None] * np.eye(8)[2],
        "sixteen.WAV": two_turns[:, None] * np.ones(16),
        "opposed.wav": two_turns[:, None] * [1, -1],
        "two microphones.wav": np.stack([two_turns, far[: len(two_turns)]], 1),
        "one unplugged.wav": np.stack([hiss, two_turns], 1),
    }
    for name, samples in recordings.items():
        soundfile.write(tmp_path / name, samples, 16000)
    (tmp_path / "eight.opus").write_bytes(encoded(recordings["eight.wav"], ".opus"))
    (tmp_path / "call.sln16").write_bytes(encoded(two_turns, ".sln16"))
    done = turncue("detect", "--json", *(names := [*recordings, "eight.opus", "call.sln16"]), cwd=tmp_path)
    ends, expected = of_type(json_lines(done), "turn_end"), of_type(hear(detector, [two_turns]), "turn_end")
    assert (done.stderr, len(expected)) == ("", 2)
    for name in names:
        found = [end["end"] for end in ends if end["file"] == name]
        assert found == pytest.approx([end["end"] for end in expected], abs=0.25), name


def test_the_sides_of_a_call_are_never_mixed(sides, tmp_path):
    soundfile.write(call := tmp_path / "call.wav", sides[0], 16000)
    done = turncue("detect", call)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "two-channel call" in done.stderr
    assert "--user-channel" in done.stderr


def test_nor_are_they_when_the_agent_never_pauses(detector, two_turns, sample_rows, tmp_path):
    talk = [row.samples()[round(16000 * a) : round(16000 * b)] for row in sample_rows[:40] for a, b in row.spans]
    soundfile.write(
        call := tmp_path / "call.wav", np.stack([two_turns, np.concatenate(talk)[: len(two_turns)]], 1), 16000
    )
    with call.open("rb") as file, pytest.raises(TurncueError, match="two-channel call"):
        list(detect_file(detector, file))


def test_the_other_side_of_a_call_is_playback(sides, tmp_path):
    audio, truth = sides
    over_the_agent = audio.copy()
    over_the_agent[:, 1] += np.roll(audio[:, 0], -8000) * (np.arange(len(audio)) < truth[0][0] * 16000)
    for name, samples in (("call.wav", audio), ("barge-in.wav", over_the_agent)):
        soundfile.write(tmp_path / name, samples[:, ::-1], 16000)
    events = json_lines(turncue("detect", "call.wav", "barge-in.wav", "--user-channel", 1, "--json", cwd=tmp_path))
    ends = [end["end"] for end in of_type(events, "turn_end") if end["file"] == "call.wav"]
    assert ends == pytest.approx([time for time, _ in truth], abs=0.4)
    assert [event["file"] for event in of_type(events, "interrupt") if event["turn"] == 1] == ["barge-in.wav"]


@pytest.mark.parametrize(
    ("gains", "options", "cause"),
    [([1], {}, "this has 1"), ([1, 1], {}, "same sound"), ([1, 0], {"channel": 0}, "not both")],
)
def test_a_users_channel_that_makes_no_sense_is_refused(detector, two_turns, tmp_path, gains, options, cause):
    soundfile.write(path := tmp_path / "a.wav", two_turns[:, None] * gains, 16000)
    with path.open("rb") as file, pytest.raises(TurncueError, match=cause):
        list(detect_file(detector, file, user_channel=0, **options))


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".m4a", None),
        (".mp3", {"id3v2_version": "0"}),
        *(
            pytest.param(suffix, None, marks=pytest.mark.slow)
            for suffix in (".aac", ".aiff", ".au", ".caf", ".amr", ".wma", ".sph", ".webm", ".flac", ".opus", ".mp3")
        ),
    ],
)
def test_an_audio_file_on_a_pipe_is_not_taken_for_samples(two_turns, suffix, options):
    data = encoded(two_turns, suffix, options=options)
    done = subprocess.run([BIN / "turncue", "detect", "-"], input=data, capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"not raw samples; give its name" in done.stderr


def test_raw_samples_that_begin_like_an_mp3_frame_are_heard(two_turns):
    data = b"\xff\xfb\x90\x00" + encoded(two_turns, ".sln16")
    done = subprocess.run([BIN / "turncue", "detect", "-"], input=data, capture_output=True)
    assert (done.returncode, done.stdout.count(b"turn_end ")) == (0, 2)


def test_a_playback_time_too_large_to_count_is_named():
    for text in ("0-99999999999999999999", "0-" + "9" * 400):
        with pytest.raises(TurncueError, match="ends too late"):
            parse_playback(text)


def test_a_name_that_is_not_utf8_is_plotted(two_turns, tmp_path):
    (path := tmp_path / os.fsdecode(b"caf\xe9\x01.wav")).write_bytes(encoded(two_turns, ".wav"))
    done = turncue("detect", path, "--plot", picture := path.with_suffix(".svg"))
    assert (done.returncode, done.stderr) == (0, "")
    assert "caf\ufffd\ufffd.wav" in picture.read_text()


def test_a_decoder_that_crashes_loses_only_its_file(two_turns, tmp_path):
    for name in ("a.wav", "b.wav"):
        soundfile.write(tmp_path / name, two_turns, 16000)
    soundfile.write(tmp_path / "crash.wav", np.tile(two_turns, 20), 16000)
    command = [BIN / "turncue", "detect", "--json", "--frames", "--playback", "0-999", "a.wav", "crash.wav", "b.wav"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        # While its output is not read, the command stays in the middle of this file.
        assert any("crash.wav" in line for line in process.stdout)
        (decoder,) = wait_for(psutil.Process(process.pid).children, 5)
        decoder.send_signal(signal.SIGSEGV)
        events, said = list(map(json.loads, process.stdout)), process.stderr.read()
    assert (process.returncode, said) == (1, "turncue: crash.wav: its decoder crashed (Segmentation fault)\n")
    assert [event["file"] for event in of_type(events, "turn_start")][-2:] == ["b.wav"] * 2


@pytest.mark.parametrize("count", [216, pytest.param(3024, marks=pytest.mark.slow)])
def test_a_mutated_file_ends_in_events_or_one_line(two_turns, tmp_path, count):
    """The command's own caps apply: a decoder that took too much memory or time would be named in its line."""
    for name, data in mutations(two_turns[4000:20000], count, seed=count):
        (tmp_path / name).write_bytes(data)
    names = sorted(path.name for path in tmp_path.iterdir())
    done = turncue("detect", "--json", "--frames", *names, cwd=tmp_path)
    heard = {json.loads(line)["file"] for line in done.stdout.splitlines()}
    said = [line.split(": ", 2) for line in done.stderr.splitlines()]
    assert all(len(line) == 3 and line[0] == "turncue" and line[1] in names for line in said), done.stderr
    assert not [line for line in said if "decoder" in line[2] or "memory" in line[2]]
    unheard = [name for _, name, _ in said if name not in heard]
    assert len(heard) > count / 2
    assert len(unheard) > count / 10
    assert len(said) == len({name for _, name, _ in said})
    # What remains was cut to less than one step, so it has neither a frame nor a fault.
    silent = set(names) - heard - set(unheard)
    print(f"{count} files: {len(heard)} heard, {len(unheard)} refused, {len(silent)} under a step")
    for name in silent:
        with (tmp_path / name).open("rb") as file:
            assert read_recording(file, 1)[0].shape[1] < STEP_SAMPLES
