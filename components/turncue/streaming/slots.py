"""The model state of every open stream, in preallocated arrays with one slot per stream."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class StateSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]
    ring_entries: int = 0  # entries added per step; 0 for state that each step replaces


class Slots:
    """Works alike on NumPy arrays and torch tensors: `zeros` decides which."""

    def __init__(self, specs: Sequence[StateSpec], zeros: Callable[[StateSpec, int], Any]) -> None:
        self._specs, self._zeros = specs, zeros
        self._arrays = {spec.name: zeros(spec, 0) for spec in specs}
        self._free: list[int] = []
        self.positions = np.zeros(0, np.int64)

    @property
    def in_use(self) -> int:
        return len(self.positions) - len(self._free)

    def acquire(self) -> int:
        if not self._free:
            self._grow()
        # Lowest first, which keeps the open slots next to each other.
        slot = heapq.heappop(self._free)
        self.positions[slot] = 0
        for array in self._arrays.values():
            array[slot] = 0
        return slot

    def release(self, slot: int) -> None:
        heapq.heappush(self._free, slot)

    def read(self, slots: np.ndarray) -> dict[str, Any]:
        """The state of ascending `slots`: a view when they are neighbours, and a copy otherwise."""
        first, last = int(slots[0]), int(slots[-1])
        rows = slice(first, last + 1) if last - first + 1 == len(slots) else slots
        return {name: array[rows] for name, array in self._arrays.items()}

    def write(self, slots: np.ndarray, new: Mapping[str, Any], steps: int) -> None:
        """Take in what `steps` steps returned, which must be no more than the shortest ring holds."""
        rows, places = slots[:, None], {}
        for name, shape, entries in self._specs:
            if not entries:
                self._arrays[name][slots] = new[name]
                continue
            if (ring := (entries, shape[1])) not in places:
                places[ring] = (self.positions[rows] * entries + np.arange(steps * entries)) % shape[1]
            self._arrays[name][rows, :, places[ring]] = new[name].swapaxes(1, 2)
        self.positions[slots] += steps

    def _grow(self) -> None:
        size = len(self.positions)
        grown = max(1, 2 * size)
        for spec in self._specs:
            array = self._zeros(spec, grown)
            array[:size] = self._arrays[spec.name]
            self._arrays[spec.name] = array
        self.positions = np.pad(self.positions, (0, grown - size))
        self._free = list(range(size, grown))
