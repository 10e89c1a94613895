"""A waveform's outline, for drawing."""

from collections.abc import Iterable, Iterator

import numpy as np

from turncue.core.clock import Samples

PEAK_S = 0.01


class Envelope:
    """Peak levels, measured as the audio passes so that it need not be kept."""

    def __init__(self, rate: int) -> None:
        self._rate, self._samples = rate, 0
        self._times: list[np.ndarray] = []
        self._peaks: list[np.ndarray] = []

    def measuring(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        for block in blocks:
            starts = np.arange(0, len(block), round(PEAK_S * self._rate))
            self._times.append((self._samples + starts) / self._rate)
            self._peaks.append(np.maximum.reduceat(np.abs(block), starts))
            self._samples += len(block)
            yield block

    @property
    def seconds(self) -> float:
        return self._samples / self._rate

    def levels(self) -> tuple[np.ndarray, np.ndarray]:
        """Times, and the peak from each to the next."""
        return np.concatenate(self._times), np.concatenate(self._peaks)
