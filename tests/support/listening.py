import numpy as np
import pytest

DIGITS_WAIT_S = 2.0  # the bundled model's, after a brief turn


def hear(detector, chunks, playback=False, **options):
    """Everything that one stream says about `chunks`, as dictionaries."""
    stream = detector.stream(**options)
    stream.playback = playback
    outputs = [output for chunk in chunks for output in stream.push(chunk)] + stream.close()
    return [output.to_dict() for output in outputs]


def assert_same(outputs, expected):
    assert len(expected) > 0
    assert len(outputs) == len(expected)
    for output, wanted in zip(outputs, expected, strict=True):
        assert output == pytest.approx(wanted, abs=1e-3)


def of_type(outputs, *types):
    return [output for output in outputs if output["type"] in types]


def silence(seconds, rate=16000):
    return np.zeros(round(seconds * rate), np.float32)
