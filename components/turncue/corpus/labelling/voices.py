"""A rough description of a voice. It tells voices apart only where they plainly differ."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from turncue.core.clock import SAMPLE_RATE, Samples, Span, to_samples

_FRAME, _HOP, _FFT = 640, 320, 1024
_BAND_EDGES = (np.geomspace(200, 3400, 13) * _FFT / SAMPLE_RATE).round().astype(int)  # what a telephone carries
_LOWEST_HZ, _HIGHEST_HZ = 65, 400
_PERIODIC = 0.5  # the autocorrelation of a voiced frame at its period
_MAX_SEMITONES = 8  # more may be an error of an octave
_MIN_SPAN_S = 0.3
MIN_VOICED_S = 1.5  # to describe a voice


class Voiceprint(NamedTuple):
    """Each voiced frame's pitch in semitones, and the shape of its spectrum in dB."""

    pitches: np.ndarray
    spectra: np.ndarray

    @property
    def seconds(self) -> float:
        return len(self.pitches) * _HOP / SAMPLE_RATE


def voiceprint(samples: Samples, spans: Sequence[Span]) -> Voiceprint:
    speech = np.concatenate([np.zeros(_FRAME), *(samples[to_samples(a) : to_samples(b)] for a, b in spans)])
    frames = sliding_window_view(speech, _FRAME)[::_HOP] * np.hanning(_FRAME)
    power = np.abs(np.fft.rfft(frames, _FFT)) ** 2 + 1e-12
    correlation = np.fft.irfft(power)
    shortest = SAMPLE_RATE // _HIGHEST_HZ
    at_periods = correlation[:, shortest : SAMPLE_RATE // _LOWEST_HZ] / correlation[:, :1]
    voiced = at_periods.max(axis=1) > _PERIODIC
    bands = 10 * np.log10(np.add.reduceat(power[voiced], _BAND_EDGES, axis=1)[:, :-1])
    pitches = 12 * np.log2(SAMPLE_RATE / (shortest + at_periods[voiced].argmax(axis=1)))
    return Voiceprint(pitches, bands - bands.mean(axis=1, keepdims=True))


def distance(one: Voiceprint, other: Voiceprint) -> float:
    """About 2 for two stretches of one voice, and about 8 for two voices."""
    semitones = abs(np.median(one.pitches) - np.median(other.pitches))
    decibels = np.sqrt(np.mean((one.spectra.mean(axis=0) - other.spectra.mean(axis=0)) ** 2))
    return float(min(semitones, _MAX_SEMITONES) + decibels)


def widest_contrast(samples: Samples, spans: Sequence[Span]) -> float:
    """The greatest distance between the lower-pitched spans and the higher-pitched ones."""
    found = [voice for span in spans if (voice := voiceprint(samples, [span])).seconds >= _MIN_SPAN_S]
    found.sort(key=lambda voice: float(np.median(voice.pitches)))
    groups = ((_joined(found[:cut]), _joined(found[cut:])) for cut in range(1, len(found)))
    distances = (distance(low, high) for low, high in groups if min(low.seconds, high.seconds) >= MIN_VOICED_S)
    return max(distances, default=0)


def _joined(voices: Sequence[Voiceprint]) -> Voiceprint:
    return Voiceprint(np.concatenate([one.pitches for one in voices]), np.concatenate([one.spectra for one in voices]))
