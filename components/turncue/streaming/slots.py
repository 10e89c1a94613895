"""The model state of every open stream, in preallocated arrays with one slot per stream."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from turncue.bundle import StateSpec

_KEPT_SLOTS = 64  # the memory of this many is not worth giving back


class Slots:
    """Works alike on NumPy arrays and torch tensors: `zeros` decides which."""

    def __init__(self, specs: Sequence[StateSpec], zeros: Callable[[StateSpec, int], Any]) -> None:
        self._specs, self._zeros = specs, zeros
        self.arrays = {spec.name: zeros(spec, 0) for spec in specs}
        self._free: list[int] = []
        self.positions = np.zeros(0, np.int64)
        self._most_in_use = 0  # since the arrays were made
        self._reserved = 0

    def reserve(self, count: int, zeros: Callable[[StateSpec, int], Any]) -> None:
        """Room for that many for good. Growing or shrinking copies every stream's state, while they all wait."""
        self._reserved, self._zeros = count, zeros
        self._move()

    @property
    def in_use(self) -> int:
        return len(self.positions) - len(self._free)

    def acquire(self) -> int:
        if not self._free:
            self._move()
        # Lowest first, which keeps the open slots next to each other.
        slot = heapq.heappop(self._free)
        self.positions[slot], self._most_in_use = 0, max(self._most_in_use, self.in_use)
        for array in self.arrays.values():
            array[slot] = 0
        return slot

    def release(self, slot: int) -> None:
        heapq.heappush(self._free, slot)
        if self._most_in_use > max(_KEPT_SLOTS, self._reserved, 4 * self.in_use):
            self._move()

    def copy(self, source: int, target: int) -> None:
        for array in (self.positions, *self.arrays.values()):
            array[target] = array[source]

    def read(self, slots: np.ndarray, spare: Mapping[str, np.ndarray] | None = None) -> dict[str, Any]:
        """The state of ascending `slots`: a view when they are neighbours, and otherwise a copy.

        Fresh memory for that would cost a CPU more than the step, so it may be put in `spare` arrays.
        """
        first, last = int(slots[0]), int(slots[-1])
        if last - first + 1 == len(slots):
            return {name: array[first : last + 1] for name, array in self.arrays.items()}
        if spare is None:
            return {name: array[slots] for name, array in self.arrays.items()}
        return {name: array.take(slots, 0, spare[name][: len(slots)], "clip") for name, array in self.arrays.items()}

    def write(self, slots: np.ndarray, new: Mapping[str, Any]) -> None:
        """Take in what a step returned."""
        if len(slots) == 1:
            return self._write_one(int(slots[0]), new)
        write_state(self.arrays, self._specs, slots, self.positions[slots], new, np.arange)
        self.positions[slots] += 1

    def _write_one(self, slot: int, new: Mapping[str, Any]) -> None:
        """With slices, which cost a fraction of what index arrays do."""
        position = int(self.positions[slot])
        for name, shape, entries in self._specs:
            if entries:
                first = position * entries % shape[1]
                self.arrays[name][slot, :, first : first + entries] = new[name][0]
            else:
                self.arrays[name][slot] = new[name][0]
        self.positions[slot] = position + 1

    def _move(self) -> None:
        """To new arrays with room for one more. On a CPU, their slots take no memory until they are used."""
        used = set(range(len(self.positions))) - set(self._free)
        size = max(self._reserved, 1 << max([len(used), *used]).bit_length())
        arrays, positions = {spec.name: self._zeros(spec, size) for spec in self._specs}, np.zeros(size, np.int64)
        for new, old in zip((positions, *arrays.values()), (self.positions, *self.arrays.values()), strict=True):
            for slot in used:
                new[slot] = old[slot]
        self.arrays, self.positions, self._most_in_use = arrays, positions, len(used)
        self._free = sorted(set(range(size)) - used)


def write_state(
    arrays: Mapping[str, Any],
    specs: Sequence[StateSpec],
    slots: Any,
    positions: Any,
    new: Mapping[str, Any],
    arange: Callable[[int], Any],
) -> None:
    rows, places = slots[:, None], {}
    for name, shape, entries in specs:
        if not entries:
            arrays[name][slots] = new[name]
            continue
        if (ring := (entries, shape[1])) not in places:
            places[ring] = (positions[:, None] * entries + arange(new[name].shape[2])) % shape[1]
        arrays[name][rows, :, places[ring]] = new[name].swapaxes(1, 2)
