"""Resampling for live audio, a step at a time.

General resamplers hold back tens of milliseconds to fill their blocks, which would delay every decision. This one
gives each step's output from that step's input and a short history, 1.5 ms late.
"""

import math
from functools import lru_cache

import numpy as np

from turncue.core.clock import SAMPLE_RATE, STEP_SAMPLES, Samples
from turncue.core.errors import TurncueError

MIN_RATE, MAX_RATE = 8_000, 192_000
_DELAY_S = 0.0015
_PASSBAND = 0.95
_KAISER_BETA = 7.0
# Larger products would wake BLAS's threads, which then spin between steps and double the CPU.
_MAX_PERIODS, _PIECE_SAMPLES = 8, 32


def is_streamable(rate: int) -> bool:
    return MIN_RATE <= rate <= MAX_RATE and rate * STEP_SAMPLES % SAMPLE_RATE == 0


class StepResampler:
    def __init__(self, rate: int) -> None:
        if not is_streamable(rate):
            raise TurncueError(f"the sample rate must be a multiple of 25 from {MIN_RATE} to {MAX_RATE} Hz, not {rate}")
        self.step_samples = rate * STEP_SAMPLES // SAMPLE_RATE
        self.history = 0 if rate == SAMPLE_RATE else 2 * math.ceil(_DELAY_S * rate)
        # The filter's phases repeat in each period. A period's output is made in pieces, from the input near each.
        periods = math.gcd(self.step_samples, _MAX_PERIODS)
        places = np.arange(STEP_SAMPLES // periods).reshape(-1, 1, _PIECE_SAMPLES) * rate / SAMPLE_RATE
        near = places[..., :1].astype(int) + np.arange(self.history + _PIECE_SAMPLES * rate // SAMPLE_RATE + 2)
        starts = np.arange(0, self.step_samples, self.step_samples // periods)
        self._windows = np.minimum(near + starts[:, None], self.history + self.step_samples - 1)
        lag = self.history / 2 + places - near.swapaxes(1, 2)
        reach = np.clip(1 - (2 * lag / max(1, self.history)) ** 2, 0, None)
        window = np.where(reach > 0, np.i0(_KAISER_BETA * np.sqrt(reach)), 0)
        taps = np.sinc(lag * _PASSBAND * min(1, SAMPLE_RATE / rate)) * window
        self._taps = (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)

    def __call__(self, samples: Samples) -> Samples:
        """For each row of `history + step_samples` samples, one step at 16 kHz."""
        if not self.history:
            return samples
        # A stack of products, each of one row, rounds alike whichever rows share it.
        return (samples.take(self._windows, axis=1) @ self._taps).swapaxes(1, 2).reshape(len(samples), -1)


resampler_for = lru_cache(maxsize=16)(StepResampler)
