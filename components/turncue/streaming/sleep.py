"""Which steps the network hears. Callers are mostly silent, and silence needs no network."""

import math
from collections import deque

import numpy as np

from turncue.bundle.policy import SleepConfig
from turncue.core.clock import STEP_S, STEP_SAMPLES, Samples
from turncue.streaming.events import FrameProbabilities

_SPEECH = 0.5
_SILENT = 1e-10
_MEAN = np.full(STEP_SAMPLES, 1 / STEP_SAMPLES, np.float32)  # a product is quicker than `mean`


def loudness(step: Samples) -> float:
    """In dBFS, without the mean, which a DC offset would raise."""
    power = float(step.dot(step)) / STEP_SAMPLES - float(step.dot(_MEAN)) ** 2
    return 10 * math.log10(max(power, _SILENT))


class SleepGate:
    """One stream's. It follows the network's own answers, so every eagerness sees the same probabilities."""

    def __init__(self, config: SleepConfig) -> None:
        self._config, self._levels = config, deque[float](maxlen=config.floor_steps)
        self.missed = deque[Samples](maxlen=config.steps_before)
        self._steps_left = config.steps_after + 1  # a call may begin in mid-word, before any floor is known
        self._pause_steps = math.inf  # since speech whose end is still in doubt
        self._held: tuple[float, ...] = (0.0,) * 6

    def passes(self, level_db: float, in_turn: bool) -> bool:
        self._levels.append(level_db)
        if level_db > min(self._levels) + self._config.margin_db:
            self._steps_left = self._config.steps_after + 1
        self._steps_left -= 1
        return self._steps_left >= 0 or in_turn or self._pause_steps * STEP_S < self._config.max_pause_s

    def heard(self, step: FrameProbabilities) -> None:
        self._pause_steps = 0 if step.p_speech >= _SPEECH else self._pause_steps + 1
        if step.p_end >= self._config.end and self._pause_steps * STEP_S >= self._config.min_pause_s:
            self._pause_steps = math.inf
        self._held = (0.0, step.p_end, step.p_accept, 0.0, 0.0, step.p_not_addressed)

    def slept(self, audio: Samples, level_db: float) -> FrameProbabilities:
        """No speech, and otherwise what the network last said."""
        self.missed.append(audio)
        return FrameProbabilities._make((*self._held, level_db))
