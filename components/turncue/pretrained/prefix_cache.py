from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache


class PrefixCache:
    """A causal LM's keys and values for the last sequence. The next reuses all that the two have in common."""

    def __init__(self, model: Any) -> None:
        self._model, self._cache = model, DynamicCache()
        self._tokens: list[int] = []
        self.computed = 0  # tokens that have gone through the model

    @torch.inference_mode()
    def next_logits(self, tokens: Sequence[int]) -> Tensor:
        kept = len(commonprefix([self._tokens, list(tokens[:-1])]))  # noqa: RUF071
        if dropped := len(self._tokens) - kept:
            self._cache.crop(-dropped)
        new = torch.tensor([tokens[kept:]], device=self._model.device)
        logits = self._model(new, cache=self._cache, use_cache=True, logits_to_keep=1).logits
        self._tokens, self.computed = list(tokens), self.computed + new.shape[1]
        return logits[0, -1].float().cpu()
