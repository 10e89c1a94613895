"""A turn ends at the same moment, whatever it was saved as."""

import io

import av
import numpy as np
import pytest
import soundfile
import soxr

from turncue import TurncueError
from turncue.corpus.schema import Label
from turncue.streaming.recordings import detect_file, parse_playback


def saved(samples, container, codec, rate, gains=(1,)):
    file, layout = io.BytesIO(), "mono" if len(gains) == 1 else "stereo"
    planes = np.float32(gains)[:, None] * soxr.resample(samples, 16000, rate)
    if container == "mp3":  # PyAV 19.2 fails to flush its encoder of a stereo file
        soundfile.write(file, planes.T, rate, codec, format=container)
        return io.BytesIO(file.getvalue())
    with av.open(file, "w", container) as output:
        track, frame = output.add_stream(codec, rate, layout=layout), av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux(track.encode(frame) + track.encode(None))
    file.seek(0)
    return file


def ends(detector, file, **options):
    return np.array([event.time for event in detect_file(detector, file, **options) if event.type == "turn_end"])


@pytest.fixture(scope="module")
def call(sample_rows):
    turns = [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1][:20]
    return np.concatenate([np.pad(row.samples(), (0, 48000)) for row in turns])


@pytest.fixture(scope="module")
def clean_ends(detector, call):
    return ends(detector, saved(call, "wav", "pcm_s16le", 16000))


@pytest.mark.parametrize(
    ("form", "channel"),
    [
        (("wav", "pcm_mulaw", 8000), None),
        (("wav", "pcm_s24le", 22254), None),
        (("wav", "pcm_s16le", 16000, (0.1,)), None),
        (("flac", "flac", 48000, (0, 1)), 1),
        (("ogg", "libopus", 48000), None),
        (("webm", "libopus", 48000, (1, 1)), None),
        (("mp3", "MPEG_LAYER_III", 44100, (1, 1)), None),
        (("ipod", "aac", 32000), None),
    ],
    ids=str,
)
def test_turns_end_where_they_do_in_the_clean_file(detector, call, clean_ends, form, channel):
    found = ends(detector, saved(call, *form), channel=channel)
    assert len(clean_ends) >= 20
    # In a doubtful pause `p_end` rises slowly, so a small change in it moves the end by several steps.
    assert np.mean(np.abs(found[:, None] - clean_ends).min(axis=0) <= 0.35) >= 0.9


def test_a_channel_that_is_not_there_is_named(detector, call):
    with pytest.raises(TurncueError, match="has no channel 1: it has 1"):
        ends(detector, saved(call[:16000], "wav", "pcm_s16le", 16000), channel=1)


def test_playback_spans_as_people_type_them():
    assert parse_playback("0-3.5, 8 - 9;.5-1,") == [(0, 3.5), (8, 9), (0.5, 1)]
    for mistake in ("3-1", "1:30-1:40", "0-3,5"):
        with pytest.raises(TurncueError, match="START-END"):
            parse_playback(mistake)
