"""What a pass remembers of earlier audio. Training starts from nothing; streaming passes its state in."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class Memory:
    """Two kinds of state, by name.

    A tail is the last few inputs of a causal filter, and is replaced whole. A ring holds attention keys or values,
    (batch, heads, window, width), with entry `n` in slot `n % window`; only its new entries are handed back.
    """

    position: Tensor  # steps already heard, per stream
    past: Mapping[str, Tensor] | None = None
    new: dict[str, Tensor] = field(default_factory=dict)
    ring_sizes: dict[str, int] = field(default_factory=dict)

    @classmethod
    def empty(cls, batch: Tensor) -> "Memory":
        return cls(torch.zeros(batch.shape[0], dtype=torch.long, device=batch.device))

    def with_tail(self, name: str, inputs: Tensor, size: int) -> Tensor:
        """`inputs` preceded, along dimension 1, by the `size` that came before them."""
        tail = inputs.new_zeros(inputs.shape[0], size, *inputs.shape[2:]) if self.past is None else self.past[name]
        extended = torch.cat([tail, inputs], dim=1)
        self.new[name] = extended[:, -size:]
        return extended

    def with_ring(self, name: str, entries: Tensor, size: int) -> list[Tensor]:
        """The ring, if there is a past, and then `entries`. They stay apart so that the ring is never copied."""
        self.new[name], self.ring_sizes[name] = entries, size
        return [entries] if self.past is None else [self.past[name], entries]

    def ages(self, queries: Tensor, entries: int, size: int, per_step: int = 1) -> Tensor:
        """How far each key of `with_ring` lies before each query: (batch, queries, keys), or `size` if unseen.

        `queries` holds each query's index among the new entries.
        """
        keys = torch.arange(entries, device=queries.device).expand(queries.shape[0], entries)
        if self.past is not None:
            heard = self.position[:, None] * per_step
            back = (heard + (size - 1) - torch.arange(size, device=queries.device)) % size + 1
            keys = torch.cat([torch.where(back <= heard, -back, -size), keys], dim=1)
        ages = queries[:, :, None] - keys[:, None, :]
        return torch.where(ages < 0, size, ages.clamp(max=size))
