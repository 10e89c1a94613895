"""Room for the model state of all of a replica's streams."""

import math
import mmap

import numpy as np

from turncue.bundle import StateSpec


def untouched_zeros(spec: StateSpec, count: int) -> np.ndarray:
    """A slot takes no memory until it is first used.

    NumPy would ask for huge pages, whose first use holds up every call for milliseconds on a virtual machine.
    """
    values = count * math.prod(spec.shape)
    memory = mmap.mmap(-1, max(1, values * np.dtype(np.float32).itemsize), access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, np.float32, values).reshape(count, *spec.shape)
