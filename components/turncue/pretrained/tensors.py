"""Weights that may be too large for memory."""

import json
import math
import mmap
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_NAMES = {torch.float32: "F32", torch.bfloat16: "BF16"}
_ALIGNMENT = 64


def save_one_by_one(
    shapes: Mapping[str, Sequence[int]], tensors: Iterable[Tensor], dtype: torch.dtype, path: Path
) -> None:
    """A safetensors file. That library's own writer needs every tensor at once; this holds one at a time."""
    index, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + math.prod(shape) * dtype.itemsize
        index[name] = {"dtype": _NAMES[dtype], "shape": list(shape), "data_offsets": [start, end]}
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for _, tensor in zip(shapes, tensors, strict=True):
            file.write(_bytes_of(tensor.to(dtype)))


def move_to_disk(module: torch.nn.Module, folder: Path) -> None:
    """Its weights then live in a nameless file there, so changing them takes no memory that cannot be taken back."""
    weights, starts = list(module.parameters()), []
    with tempfile.TemporaryFile(dir=folder) as file:
        for weight in weights:
            starts.append(file.seek(-file.tell() % _ALIGNMENT, 1))
            file.write(_bytes_of(weight))
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0)
    for weight, start in zip(weights, starts, strict=True):
        weight.data = torch.frombuffer(mapped, dtype=weight.dtype, count=weight.numel(), offset=start).view_as(weight)


def _bytes_of(tensor: Tensor) -> Any:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
