"""A file is read whole and at its true times, or refused with the cause."""

import io
import os
import signal
import struct

import av
import numpy as np
import pytest
import soundfile

from support.audio_files import add_track, encoded, packets
from turncue import TurncueError
from turncue.audio.files import SUFFIXES, mono, read_recording


def read(data, name="recording"):
    file = io.BytesIO(data)
    file.name = name
    return mono(read_recording(file, 3600)[0], None)


def assert_heard(samples, expected, at_s=0.0, within_s=0.06):
    """`expected` is in `samples` at that time, and about as loud."""
    size = 2 ** int(len(samples) + len(expected)).bit_length()
    match = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(expected, size).conj()) / (expected @ expected)
    near = np.arange(round((at_s - within_s) * 16000), round((at_s + within_s) * 16000) + 1)
    assert 0.6 < np.abs(match[near]).max() < 1.4


@pytest.fixture(scope="module")
def speech(sample_rows):
    """Twelve seconds with no long silence, which a codec would spend no bytes on."""
    return np.concatenate([row.samples() for row in sample_rows[:20]])[: 12 * 16000]


def assert_ends_on_time(samples, speech):
    assert len(samples) / 16000 == pytest.approx(12, abs=0.15)
    assert_heard(samples, speech[-48000:], 9)


@pytest.mark.parametrize("suffix", [".ulaw", ".alaw", ".sln", ".sln16", ".gsm", ".g722"])
def test_headerless_telephony_files_are_read_by_their_suffix(speech, suffix):
    assert_ends_on_time(read(encoded(speech, suffix), f"CALL{suffix.upper()}"), speech)
    assert suffix in SUFFIXES


def test_a_header_counts_for_more_than_a_suffix(speech):
    assert_ends_on_time(read(encoded(speech, ".wav"), "call.ulaw"), speech)


@pytest.mark.parametrize("length", [0, 32000, 2**32 - 1, 2**31 - 1, None])
@pytest.mark.parametrize("trailer", [b"", b"LIST" + struct.pack("<I", 4000) + b"INFO" + b"z" * 3996], ids=["", "LIST"])
def test_a_wav_is_read_to_the_end_of_its_audio_whatever_its_header_says(speech, length, trailer):
    data = bytearray(clean := encoded(speech, ".wav"))
    if length is not None:
        struct.pack_into("<I", data, data.index(b"data") + 4, length)
    assert np.array_equal(read(data + trailer), read(clean))


@pytest.mark.parametrize(
    ("form", "chunk", "offset", "code"), [("AIFF", b"SSND", 4, ">I"), ("RF64", b"ds64", 16, "<Q")], ids=str
)
def test_so_are_its_relatives(speech, form, chunk, offset, code):
    soundfile.write(file := io.BytesIO(), speech, 16000, "PCM_16", format=form)
    data = bytearray(file.getvalue())
    struct.pack_into(code, data, data.index(chunk) + offset, 32008)
    assert np.array_equal(read(data), read(file.getvalue()))


def test_tags_that_are_not_utf8_do_no_harm(speech):
    with soundfile.SoundFile(file := io.BytesIO(), "w", 16000, 1, format="WAV") as sound:
        sound.title = "cafe"
        sound.write(speech)
    assert_ends_on_time(read(file.getvalue().replace(b"cafe", b"caf\xe9")), speech)


@pytest.mark.parametrize("gains", [(1, -1), (0, 1), (1, 1), (0, 0, 1, 0, 0, 0), (0, 1, -1)], ids=str)
def test_no_channel_cancels_or_dilutes_another(speech, gains):
    soundfile.write(file := io.BytesIO(), speech[:, None] * gains, 16000, format="WAV")
    assert np.abs(read(file.getvalue())) == pytest.approx(np.abs(speech), abs=1e-4)


def test_the_default_track_is_heard(speech, caplog):
    with av.open(file := io.BytesIO(), "w", "matroska") as output:
        silent, default = (add_track(output, "flac", 16000, speech) for _ in range(2))
        silent.disposition, default.disposition = 0, av.stream.Disposition.default.value
        output.mux(packets(silent, 0 * speech) + packets(default, speech))
    assert_ends_on_time(read(file.getvalue()), speech)
    assert "2 audio tracks" in caplog.text


def test_a_track_that_starts_after_the_files_first_keeps_its_place(speech):
    with av.open(file := io.BytesIO(), "w", "matroska") as output:
        late, other = (add_track(output, "flac", 16000, speech) for _ in range(2))
        output.mux(packets(other, 0 * speech) + packets(late, speech, start_s=3))
    assert_heard(read(file.getvalue()), speech, 3)


@pytest.mark.parametrize("suffix", [".webm", ".opus"])
def test_time_starts_with_the_file_whatever_its_clock_says(speech, suffix):
    assert_ends_on_time(read(encoded(speech, suffix, start_s=5000)), speech)


@pytest.mark.parametrize("suffix", [".webm", ".mka", ".m4a"])
def test_a_gap_in_the_timestamps_is_silence(speech, suffix, caplog):
    samples = read(encoded(speech, suffix, skip=(3, 7)))
    assert_ends_on_time(samples, speech)
    assert not samples[4 * 16000 : 6 * 16000].any()
    assert "s of audio is missing or damaged, first at 3." in caplog.text


def test_a_wild_timestamp_makes_no_hours_of_silence(speech):
    with av.open(file := io.BytesIO(), "w", "matroska") as output:
        for packet in packets(add_track(output, "flac", 16000, speech), speech):
            if packet.pts > 16000:
                packet.pts = packet.dts = packet.pts + 3000 * 16000
            output.mux(packet)
    with pytest.raises(TurncueError, match="its timestamps skip 3000 s at 1"):
        read(file.getvalue())


@pytest.mark.parametrize("rubbish", [bytes(4096), np.random.default_rng(0).bytes(4096)], ids=["zeros", "noise"])
@pytest.mark.parametrize(
    ("suffix", "at"),
    [
        (".flac", 60000),
        (".flac", 8300),
        (".ogg", 14000),
        (".opus", 14000),
        (".opus", 500),
        (".mp3", 14000),
        (".m4a", 14000),
    ],
)
def test_damage_moves_no_later_time(speech, suffix, at, rubbish, caplog):
    data = bytearray(encoded(speech, suffix))
    data[at : at + 4096] = rubbish
    assert_ends_on_time(read(data), speech)
    assert "missing or damaged" in caplog.text


def test_damage_of_unknown_length_is_refused(speech):
    data = bytearray(encoded(speech, ".aac"))
    data[14000:18096] = bytes(4096)
    with pytest.raises(TurncueError, match=r"damaged audio at 3\.\d s, and this format cannot tell how much"):
        read(data)


def test_a_file_that_was_cut_short_is_said_to_be(speech, caplog):
    data = encoded(speech, ".flac")
    assert_heard(read(data[: len(data) // 2]), speech[:48000])
    assert "missing or damaged" in caplog.text


@pytest.mark.parametrize("changes", [False, True], ids=["alike", "another rate and channels"])
@pytest.mark.parametrize("suffix", [".mp3", ".aac", ".ogg", ".opus", ".flac", ".wav", ".webm", ".m4a"])
def test_joined_files_are_read_to_the_end(speech, suffix, changes, caplog):
    first, second = speech[:64000], speech[64000:128000]
    following = encoded(np.stack([second] * 2, 1), suffix, 24000) if changes else encoded(second, suffix)
    samples = read(encoded(first, suffix) + following)
    assert len(samples) / 16000 == pytest.approx(8, abs=0.2)
    assert_heard(samples, second, 4, within_s=0.2 if suffix in (".aac", ".mp3") else 0.06)  # their encoders pad
    assert "damaged" not in caplog.text


def test_mp3s_with_no_tags_between_them_are_too(speech):
    bare = {"id3v2_version": "0", "write_xing": "0"}
    samples = read(encoded(speech, ".mp3", options=bare) + encoded(speech, ".mp3", 44100, options=bare))
    assert_heard(samples, speech, 12, within_s=0.25)


def test_ctrl_c_during_a_read_is_not_taken_for_the_end(speech):
    class Interrupted(io.BytesIO):
        def read(self, size):
            if 150_000 < self.tell() <= 150_000 + size:
                os.kill(os.getpid(), signal.SIGUSR1)
            return super().read(size)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            read_recording(Interrupted(encoded(speech, ".wav")), 60)
    finally:
        signal.signal(signal.SIGUSR1, before)
