"""Engines run the streaming step on a batch of slots. This one is the CPU's, on ONNX Runtime."""

from pathlib import Path
from typing import Protocol

import numpy as np

from turncue.bundle import STEP, Manifest
from turncue.runtime import onnx_session
from turncue.streaming.slots import Slots


class Engine(Protocol):
    slots: Slots

    def step(self, slots: np.ndarray, audio: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """Advance ascending `slots` by one step. Returns probabilities: (streams, probes, states)."""


class OnnxEngine:
    def __init__(self, folder: Path, manifest: Manifest, threads: int) -> None:
        self._session = onnx_session(folder / STEP, threads)
        self._names = [spec.name for spec in manifest.state]
        self.slots = Slots(manifest.state, lambda spec, count: np.zeros((count, *spec.shape), np.float32))

    def step(self, slots: np.ndarray, audio: np.ndarray, probes: np.ndarray) -> np.ndarray:
        inputs = {"audio": audio, "probes": probes[:, None], "position": self.slots.positions[slots]}
        probabilities, *new = self._session.run(None, inputs | self.slots.read(slots))
        self.slots.write(slots, dict(zip(self._names, new, strict=True)), steps=1)
        return probabilities[:, 0]
