"""The engine for backbones too large for a CPU: the torch step itself, on whatever accelerator is there."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from turncue.bundle import StateSpec
from turncue.core.clock import STEP_SAMPLES
from turncue.core.device import DeviceName, choose_here
from turncue.core.runtime import fork_safe_lock
from turncue.core.states import QUESTIONS
from turncue.pretrained.log_mel import LogMel
from turncue.streaming.slots import Slots, write_state
from turncue.turnfsm.weights import load_model

_WARM_UP_RUNS = 2
_READY_STREAMS = 64
_CAPTURING = fork_safe_lock()  # torch allows one capture at a time in a process


class TorchEngine:
    """Batches are padded to a power of two, and each size has fixed inputs, so that CUDA can replay it as a graph."""

    batch_size = 256

    def __init__(self, folder: Path, state: Sequence[StateSpec], device: DeviceName) -> None:
        chosen = choose_here(device)
        self._device, self._dtype = chosen.open(), chosen.dtype("fp32" if chosen.kind == "cpu" else "auto")
        self._model = load_model(folder).to(self._device)
        self._model.encoder.to(self._dtype)
        self._model.predictor.to(self._dtype)
        self._specs, self.slots = state, Slots(state, self._zeros)
        self._prepared: dict[int, tuple[list[Tensor], Callable[[], Tensor]]] = {}
        self._forget_graphs()
        self.expect(_READY_STREAMS)

    def expect(self, streams: int) -> None:
        """Reserves them where there are graphs to capture. Elsewhere that would only take memory."""
        if self._device.type == "cuda":
            self.reserve(streams)

    @torch.no_grad()
    def reserve(self, streams: int) -> None:
        """Up to that many, no stream will wait for a capture."""
        self.slots.reserve(streams, self._zeros)
        self._forget_graphs()
        # The largest first, so that the others fit into its memory.
        for power in range((min(streams, self.batch_size) - 1).bit_length(), -1, -1):
            self._prepared[1 << power] = self._prepare(1 << power)

    def _forget_graphs(self) -> None:
        """A graph holds the addresses of the state's arrays, so it is of no use once they have moved."""
        self._prepared, self._prepared_for, self._capacity = {}, self.slots.arrays, len(self.slots.positions)
        # They can share memory, because one runs at a time and its output is read at once.
        self._pool = torch.cuda.graph_pool_handle() if self._device.type == "cuda" else None

    def _zeros(self, spec: StateSpec, count: int) -> Tensor:
        """With one more slot, the last, for padding to write to."""
        dtype = torch.float32 if spec.name == LogMel.STATE else self._dtype
        return torch.zeros(count + 1, *spec.shape, dtype=dtype, device=self._device)

    @torch.no_grad()
    def step(self, slots: np.ndarray, audio: np.ndarray, probes: np.ndarray) -> np.ndarray:
        if self._prepared_for is not self.slots.arrays:
            self._forget_graphs()
        size = 1 << (len(slots) - 1).bit_length()
        if size not in self._prepared:
            self._prepared[size] = self._prepare(size)
        inputs, run = self._prepared[size]
        inputs[0].fill_(self._capacity)
        for fixed, given in zip(inputs, (slots, self.slots.positions[slots], audio, probes), strict=True):
            fixed[: len(slots)].copy_(torch.tensor(given))
        self.slots.positions[slots] += 1
        return run()[: len(slots)].cpu().numpy()

    def _prepare(self, size: int) -> tuple[list[Tensor], Callable[[], Tensor]]:
        whole = partial(torch.zeros, dtype=torch.long, device=self._device)
        audio = torch.zeros(size, STEP_SAMPLES, device=self._device)
        inputs = [whole(size) + self._capacity, whole(size), audio, whole(size, len(QUESTIONS))]
        run = partial(self._advance, *inputs)
        if self._pool is None:
            return inputs, run
        with _CAPTURING:
            return inputs, _as_cuda_graph(run, self._pool)

    def _advance(self, slots: Tensor, position: Tensor, audio: Tensor, probes: Tensor) -> Tensor:
        """Nothing here reads a value back from the device."""
        state = {name: array.index_select(0, slots) for name, array in self.slots.arrays.items()}
        probabilities, new = self._model.step(audio, probes[:, None], position, state)
        write_state(self.slots.arrays, self._specs, slots, position, new, partial(torch.arange, device=self._device))
        return probabilities[:, 0]


def _as_cuda_graph(run: Callable[[], Tensor], pool: Any) -> Callable[[], Tensor]:
    # Kernels must have run, on a side stream, before they can be captured.
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_RUNS):
            run()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
        output = run()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
