"""Room for the model state of all of a replica's streams."""

import heapq
import math
import mmap

import numpy as np

from turncue.bundle import StateSpec
from turncue.streaming.slots import Slots


class ReservedSlots(Slots):
    """Growing or shrinking would copy every stream's state while all calls wait, for up to a second.

    A slot takes no memory until it is first used.
    """

    def __init__(self, unused: Slots, size: int) -> None:
        super().__init__(unused._specs, _zeros)
        self.arrays = {spec.name: _zeros(spec, size) for spec in self._specs}
        self.positions, self._free = np.zeros(size, np.int64), list(range(size))

    def release(self, slot: int) -> None:
        heapq.heappush(self._free, slot)


def _zeros(spec: StateSpec, count: int) -> np.ndarray:
    """NumPy would ask for huge pages, whose first use holds up every call for milliseconds on a virtual machine."""
    values = count * math.prod(spec.shape)
    memory = mmap.mmap(-1, max(1, values * np.dtype(np.float32).itemsize), access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, np.float32, values).reshape(count, *spec.shape)
