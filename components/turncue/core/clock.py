"""The rates that every part shares."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
STEP_SAMPLES = 1_280
MELS_PER_STEP = 8
STEP_S = STEP_SAMPLES / SAMPLE_RATE

Samples = NDArray[np.float32]
Span = tuple[float, float]


def to_samples(seconds: float, rate: int = SAMPLE_RATE) -> int:
    return round(seconds * rate)


def step_ends(steps: int) -> NDArray[np.float64]:
    """The time at which each step has been heard whole."""
    return np.arange(1, steps + 1, dtype=np.float64) * STEP_S
