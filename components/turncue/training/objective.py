from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

Example = dict[str, Tensor]
Batch = dict[str, Tensor]


class Examples(ABC):
    """Indexed, so that a batch is the same whichever worker makes it, and whenever."""

    lengths: np.ndarray

    @abstractmethod
    def make(self, index: int, rng: Generator) -> Example: ...


class Objective(nn.Module, ABC):
    """What a stage trains, and towards what. Parameters that it must not change have `requires_grad` off."""

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """One loss per example. Their mean is then the same however a batch is divided among workers."""

    def controls(self, examples: Examples) -> dict[str, Examples]:
        """Altered development examples, by name, whose loss shows what the model has really learned."""
        return {}

    def cast(self, inputs: Tensor) -> Tensor:
        return inputs.to(next(self.parameters()).dtype)

    def trainable(self) -> dict[str, Any]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}


def collate(examples: Sequence[Example]) -> Batch:
    """Pads with zeros on the right, where a causal model never looks and a weight of zero counts for nothing."""
    return {name: pad_sequence([example[name] for example in examples], batch_first=True) for name in examples[0]}
