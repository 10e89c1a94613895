"""Engines run the streaming step on a batch of slots. This one is the CPU's, on ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from turncue.bundle import STEP, StateSpec
from turncue.core.runtime import onnx_session
from turncue.streaming.slots import Slots


class Engine(Protocol):
    slots: Slots
    batch_size: int  # the most streams worth running at once

    def step(self, slots: np.ndarray, audio: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """Advance ascending `slots` by one step. Returns probabilities: (streams, probes, states)."""


class OnnxEngine:
    batch_size = 64  # larger batches gain nothing

    def __init__(self, folder: Path, state: Sequence[StateSpec], threads: int) -> None:
        self._session = onnx_session(folder / STEP, threads)
        self._names = [spec.name for spec in state]
        self.slots = Slots(state, _zeros)
        self._gathered = {spec.name: _zeros(spec, self.batch_size) for spec in state}

    def step(self, slots: np.ndarray, audio: np.ndarray, probes: np.ndarray) -> np.ndarray:
        inputs = {"audio": audio, "probes": probes[:, None], "position": self.slots.positions[slots]}
        probabilities, *new = self._session.run(None, inputs | self.slots.read(slots, self._gathered))
        self.slots.write(slots, dict(zip(self._names, new, strict=True)))
        return probabilities[:, 0]


def _zeros(spec: StateSpec, count: int) -> np.ndarray:
    return np.zeros((count, *spec.shape), np.float32)
