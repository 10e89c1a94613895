"""The paper's two other ways to get states from the backbone, for comparison with probes."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from turncue.core.states import PROBE_COUNT, QUESTIONS, State, probe
from turncue.pretrained.memory import Memory
from turncue.turnfsm.model.architecture import Architecture
from turncue.turnfsm.model.predictor import Predictor


class SeparateHeads(Predictor):
    """No state tokens: each question has a head of its own on the audio token."""

    def __init__(self, architecture: Architecture, language_model: Any = None) -> None:
        super().__init__(architecture, language_model)
        del self.probe_embedding
        self.head.linear = nn.Linear(self.backbone.width, PROBE_COUNT * len(State))
        nn.init.normal_(self.head.linear.weight, std=0.1 / self.backbone.width**0.5)

    def forward(
        self, features: Tensor, probes: Tensor, probe_steps: Tensor, memory: Memory, path: Tensor | None = None
    ) -> Tensor:
        tokens = self.adapter(features)
        # The exporter cannot take an empty list of probes, so there is one, which nothing sees or reads.
        hidden, _ = self.backbone(tokens, tokens[:, :1], probe_steps[:, :1], memory)
        logits = self.head.linear(hidden).float().reshape(tokens.shape[0], -1, len(State))
        wanted = (probe_steps * PROBE_COUNT + probes)[..., None].expand(-1, -1, len(State))
        return logits.gather(1, wanted) + nn.functional.embedding(probes, self.head.illegal)


class StatesInContext(Predictor):
    """No first-order mask: the state at each step stays among the tokens that later steps see."""

    def forward(
        self, features: Tensor, probes: Tensor, probe_steps: Tensor, memory: Memory, path: Tensor | None = None
    ) -> Tensor:
        """Training gives the labelled `path`. A stream asks each question once a step, and follows its own answers."""
        tokens, follows_itself = self.adapter(features), path is None
        if path is None:
            if tokens.shape[1] != 1:
                raise ValueError("with states in context, a model must be given their path or run a step at a time")
            path = memory.with_tail("path", tokens[:, :, 0], 1)[:, :1].long()
        sequence = torch.stack([self.probe_embedding(path), tokens], dim=2).flatten(1, 2)
        doubled = replace(memory, position=2 * memory.position)
        _, hidden = self.backbone(
            sequence, self.probe_embedding(probes), 2 * probe_steps + 1, doubled, 2 * self.backbone.window
        )
        logits = self.head(hidden, probes)
        if follows_itself:
            is_current = probes % len(QUESTIONS) == path
            following = (logits.argmax(-1) * is_current).sum(1, keepdim=True)
            memory.new["path"] = tokens.new_tensor([probe(state) for state in State])[following]
        return logits


def predictor_for(architecture: Architecture, language_model: Any = None) -> Predictor:
    kinds = {"probes": Predictor, "heads": SeparateHeads, "in_context": StatesInContext}
    return kinds[architecture.states](architecture, language_model)
