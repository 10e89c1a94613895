"""The engine for backbones too large for a CPU: the torch step itself, on whatever accelerator is there."""

from pathlib import Path

import numpy as np
import torch

from turncue.bundle import Manifest
from turncue.device import DeviceName, choose_here
from turncue.model.log_mel import LogMel
from turncue.model.weights import load_model
from turncue.streaming.slots import Slots, StateSpec


class TorchEngine:
    def __init__(self, folder: Path, manifest: Manifest, device: DeviceName) -> None:
        chosen = choose_here(device)
        self._device, self._dtype = chosen.open(), chosen.dtype("fp32" if chosen.kind == "cpu" else "auto")
        self._model = load_model(folder).to(self._device)
        self._model.encoder.to(self._dtype)
        self._model.predictor.to(self._dtype)
        self.slots = Slots(manifest.state, self._zeros)

    def _zeros(self, spec: StateSpec, count: int) -> torch.Tensor:
        dtype = torch.float32 if spec.name == LogMel.STATE else self._dtype
        return torch.zeros(count, *spec.shape, dtype=dtype, device=self._device)

    @torch.no_grad()
    def step(self, slots: np.ndarray, audio: np.ndarray, probes: np.ndarray) -> np.ndarray:
        heard, asked, position = (
            torch.from_numpy(array).to(self._device) for array in (audio, probes[:, None], self.slots.positions[slots])
        )
        probabilities, new = self._model.step(heard, asked, position, self.slots.read(slots))
        self.slots.write(slots, new, steps=1)
        return probabilities[:, 0].cpu().numpy()
