import gc
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from support.listening import assert_same, hear, of_type, silence
from turncue import Detector, TurncueError
from turncue.audio.pcm import from_mulaw, to_int16, to_mulaw
from turncue.audio.resample import StepResampler
from turncue.bundle import resolve
from turncue.streaming.lanes import Lanes


@pytest.fixture(scope="module")
def pcm(two_turns):
    return {rate: to_int16(soxr.resample(two_turns, 16000, rate)).tobytes() for rate in (8000, 16000, 44100)}


@pytest.fixture(scope="module")
def expected(detector, pcm):
    outputs = {rate: hear(detector, [audio], sample_rate=rate, frames=True) for rate, audio in pcm.items()}
    assert all(len(of_type(heard, "turn_end")) == 2 for heard in outputs.values())
    return outputs


@settings(max_examples=15)
@given(rate=st.sampled_from([8000, 16000, 44100]), cuts=st.lists(st.integers(0, 180_000), max_size=60))
def test_any_chunking_gives_the_same_events(detector, pcm, expected, rate, cuts):
    """A repeated cut makes an empty chunk, and an odd one splits a sample."""
    edges = [0, *sorted([*cuts, 7, 7, 8, 10]), len(pcm[rate])]
    chunks = [pcm[rate][start:end] for start, end in pairwise(edges)]
    assert_same(hear(detector, chunks, sample_rate=rate, frames=True), expected[rate])


def test_arrays_and_bytes_are_the_same_audio(detector, pcm, expected):
    whole = np.frombuffer(pcm[16000], np.int16)
    floats = (whole / 32768).astype(np.float32)
    for chunk, encoding in (
        (whole, "pcm16"),
        (floats, "pcm16"),
        (floats[:, None], "pcm16"),
        (floats.tobytes(), "float32"),
    ):
        assert_same(hear(detector, [chunk], encoding=encoding, frames=True), expected[16000])


def test_streams_that_share_a_batch_join_stall_and_leave_without_disturbing_each_other(detector, pcm, expected):
    rng, rates = np.random.default_rng(0), [8000, 16000, 44100, 16000, 8000, 16000]
    waiting, live, finished = list(rates), {}, 0
    while waiting or live:
        if waiting and rng.random() < 0.04:
            rate = waiting.pop()
            live[detector.stream(rate, frames=True)] = (bytearray(pcm[rate]), [])
        streams = [stream for stream in live if rng.random() < 0.8]
        chunks = [bytes(live[stream][0][: rng.integers(stream.sample_rate // 2)]) for stream in streams]
        for stream, chunk, outputs in zip(streams, chunks, detector.push_many(streams, chunks), strict=True):
            left, heard = live[stream]
            del left[: len(chunk)]
            heard += outputs
            if not left:
                assert_same([output.to_dict() for output in heard + stream.close()], expected[stream.sample_rate])
                del live[stream]
                finished += 1
    assert finished == len(rates)


@pytest.mark.parametrize("rate", [8000, 16000])
def test_a_long_backlog_runs_in_lanes_and_gives_what_live_audio_gives(sleepless, pcm, rate):
    detector = sleepless
    audio = np.resize(np.frombuffer(pcm[rate], np.int16), 75 * rate)
    audio = audio + np.random.default_rng(0).integers(-30, 30, len(audio), np.int16)
    assert len(Lanes.plan(round(66 / 0.08), detector.manifest.architecture.reach_steps, 32).starts) >= 3
    live = hear(detector, np.array_split(audio, 75), sample_rate=rate, frames=True)
    assert_same(hear(detector, np.split(audio, [3 * rate + 7, 69 * rate]), sample_rate=rate, frames=True), live)


@given(st.integers(1, 10**6), st.integers(1, 500), st.integers(1, 64))
def test_lanes_cover_every_step_and_each_has_time_to_warm_up(steps, reach, most):
    starts, length = Lanes.plan(steps, reach, most)
    assert (starts[0], starts[-1] + length) == (0, steps)
    assert all(first < second <= first + length - reach for first, second in pairwise(starts))


def test_threads_may_share_a_detector(detector, pcm, expected):
    with ThreadPoolExecutor(3) as pool:
        heard = pool.map(lambda rate: hear(detector, [pcm[rate]], sample_rate=rate, frames=True), pcm)
        for rate, outputs in zip(pcm, heard, strict=True):
            assert_same(outputs, expected[rate])


@pytest.mark.parametrize(
    ("chunk", "cause"),
    [
        (np.array([0, np.nan], np.float32), "NaN"),
        (np.array([np.inf], np.float32), "infinity"),
        (np.array([12000, -9000], np.float32), "32768"),
        (np.zeros((100, 2), np.int16), "mono"),
        (np.zeros(100, np.int32), "int32"),
        ("speech.wav", "not str"),
    ],
)
def test_a_bad_chunk_is_refused_and_the_stream_goes_on(detector, pcm, expected, chunk, cause):
    stream, neighbour = detector.stream(frames=True), detector.stream(frames=True)
    heard = stream.push(pcm[16000][:30001])
    with pytest.raises(TurncueError, match=cause):
        detector.push_many([neighbour, stream], [silence(1), chunk])
    heard += stream.push(pcm[16000][30001:]) + stream.close()
    assert_same([output.to_dict() for output in heard], expected[16000])
    assert neighbour.close() == []


@pytest.mark.parametrize(
    "options", [{"sample_rate": 16}, {"sample_rate": 16001}, {"eagerness": "max"}, {"encoding": "mp3"}, {"offset": -1}]
)
def test_bad_options_are_named(detector, options):
    with pytest.raises(TurncueError, match=next(iter(options)).replace("_", " ")):
        detector.stream(**options)


def test_an_offset_moves_the_clock(detector, pcm, expected):
    moved = [
        {key: value + 60 if key in ("time", "start", "end") else value for key, value in output.items()}
        for output in expected[16000]
    ]
    assert_same(hear(detector, [pcm[16000]], offset=60, frames=True), moved)


def test_closed_and_dropped_streams_give_their_slots_back():
    detector = Detector.load()
    closed, dropped = detector.stream(), detector.stream()
    assert detector.open_streams == 2
    closed.close()
    del dropped
    gc.collect()
    assert detector.open_streams == 0
    with pytest.raises(TurncueError, match="closed"):
        closed.push(b"")


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 24000, 44100, 48000])
def test_resampling_keeps_a_tone_and_removes_what_would_alias(rate):
    resampler = StepResampler(rate)
    time = np.arange(-resampler.history, resampler.step_samples) / rate
    tone = np.sin(2 * np.pi * 1000 * time) + (np.sin(2 * np.pi * 10_000 * time) if rate > 20_000 else 0)
    late = np.arange(1280) / 16000 - resampler.history / 2 / rate
    np.testing.assert_allclose(resampler(tone.astype(np.float32)[None])[0], np.sin(2 * np.pi * 1000 * late), atol=2e-3)


def test_mulaw_is_g711():
    assert (from_mulaw(np.array([0x00, 0x7E, 0xFF, 0xFE, 0x80])) * 32768).tolist() == [-32124, -8, 0, 8, 32124]
    values = from_mulaw(np.arange(256))
    assert np.array_equal(from_mulaw(to_mulaw(values)), values)


def test_a_bundle_holds_its_own_barge_in_settings(detector, two_turns, tmp_path):
    folder = shutil.copytree(resolve(None), tmp_path / "model")
    detector.manifest.write(folder)
    manifest = json.loads((folder / "model.json").read_text())
    assert manifest["format_version"] == 2
    manifest["thresholds"]["medium"]["barge_in"] |= {"usual_level_db": 0, "faint_trust": 0, "faint_not_addressed": 0}
    (folder / "model.json").write_text(json.dumps(manifest))
    usual, deaf = (
        of_type(hear(one, [two_turns], playback=True), "interrupt")[0] for one in (detector, Detector.load(folder))
    )
    assert usual["time"] < usual["start"] + 1.5 < deaf["time"]


def test_a_damaged_or_newer_bundle_is_refused_by_name(tmp_path):
    folder = shutil.copytree(resolve(None), tmp_path / "model")
    with (folder / "weights.safetensors").open("r+b") as weights:
        weights.seek(1_000_000)
        weights.write(b"damage")
    with pytest.raises(TurncueError, match=r"weights\.safetensors: missing or damaged"):
        Detector.load(folder)
    (folder / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(TurncueError, match="format 99 needs a newer turncue"):
        Detector.load(folder)


@pytest.mark.parametrize("link", ["hardlink_to", "symlink_to"])
def test_a_bundle_of_links_loads(tmp_path, pcm, expected, link):
    """Installers and caches lay files out this way."""
    original = shutil.copytree(resolve(None), tmp_path / "original")
    (tmp_path / "linked").mkdir()
    for file in original.iterdir():
        getattr(tmp_path / "linked" / file.name, link)(file)
    assert_same(hear(Detector.load(tmp_path / "linked"), [pcm[16000]], frames=True), expected[16000])


def test_reserved_slots_stay_where_they_are_as_streams_come_and_go():
    detector = Detector.load()
    slots = detector.engine.slots
    slots.reserve(100, lambda spec, count: np.zeros((count, *spec.shape), np.float32))
    arrays = slots.arrays
    for stream in [detector.stream() for _ in range(100)]:
        stream.close()
    assert slots.arrays is arrays
    assert len([detector.stream() for _ in range(101)]) == 101
