from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

Example = dict[str, Tensor]
Batch = dict[str, Tensor]

_LENGTH_MULTIPLE = 32


class Examples(ABC):
    """Indexed, so that a batch is the same whichever worker makes it, and whenever."""

    lengths: np.ndarray

    @abstractmethod
    def make(self, index: int, rng: Generator) -> Example: ...

    def expect(self, indices: np.ndarray) -> None:  # noqa: B027
        """These are about to be made, so what they are made from may be fetched together."""


class Objective(nn.Module, ABC):
    """What a stage trains, and towards what. Parameters that it must not change have `requires_grad` off."""

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """One loss per example. Their mean is then the same however a batch is divided among workers.

        Out of training it may instead give a row of tallies for each, whose means `summarise` reads.
        """

    def summarise(self, means: np.ndarray) -> dict[str, float]:
        return {"dev_loss": means.item()}

    def may_be_best(self, scores: dict[str, float]) -> bool:
        """Whether early stopping may keep a checkpoint with these scores."""
        return True

    def controls(self, examples: Examples) -> dict[str, Examples]:
        """Altered development examples, by name, whose loss shows what the model has really learned."""
        return {}

    def cast(self, inputs: Tensor) -> Tensor:
        return inputs.to(next(self.parameters()).dtype)

    def trainable(self) -> dict[str, Any]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}


class Setup(NamedTuple):
    objective: Objective
    train: Examples
    dev: Examples


def collate(examples: Sequence[Example]) -> Batch:
    """Pads with zeros on the right, where a causal model never looks and a weight of zero counts for nothing."""
    return {name: _padded([example[name] for example in examples]) for name in examples[0]}


def rounded_up(length: int) -> int:
    """A CPU compiles, and keeps, a kernel for every shape that it meets, so ragged lengths are made few."""
    return length + -length % _LENGTH_MULTIPLE


def _padded(tensors: list[Tensor]) -> Tensor:
    longest = max(map(len, tensors))
    if any(len(tensor) != longest for tensor in tensors):
        longest = rounded_up(longest)
    batch = tensors[0].new_zeros(len(tensors), longest, *tensors[0].shape[1:])
    for row, tensor in zip(batch, tensors, strict=True):
        row[: len(tensor)] = tensor
    return batch
