"""From the encoder's features to the next state: the adapter, the backbone, and the probes that question it."""

from typing import Any

import torch
from torch import Tensor, nn

from turncue.core.states import QUESTIONS, State, successors
from turncue.pretrained.memory import Memory
from turncue.turnfsm.model.architecture import FRAMES_PER_STEP, Architecture
from turncue.turnfsm.model.attention import HIDDEN
from turncue.turnfsm.model.backbone import Backbone

_TOKEN_SCALE = 0.1  # about the size of a pretrained LM's embeddings


class Adapter(nn.Module):
    """An MLP from each pair of encoder frames to one token of the LM."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(FRAMES_PER_STEP * inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features.reshape(features.shape[0], -1, FRAMES_PER_STEP * features.shape[2]))


class ProbeEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.states = nn.Parameter(_TOKEN_SCALE * torch.randn(len(QUESTIONS), width))
        self.playback = nn.Parameter(_TOKEN_SCALE * torch.randn(width))

    def forward(self, probes: Tensor) -> Tensor:
        return nn.functional.embedding(probes, torch.cat([self.states, self.states + self.playback]))


def illegal_transitions() -> Tensor:
    """What to add to each probe's logits: (probes, states)."""
    legal = [successors(state, playback) for playback in (False, True) for state in QUESTIONS]
    biases = [[0.0 if state in following else HIDDEN for state in State] for following in legal]
    return torch.tensor(biases, device="cpu")


class StateHead(nn.Module):
    """Logits of the next state, in which an illegal transition has no probability at all."""

    illegal: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, len(State))
        nn.init.normal_(self.linear.weight, std=0.1 / width**0.5)
        self.register_buffer("illegal", illegal_transitions(), persistent=False)

    def forward(self, hidden: Tensor, probes: Tensor) -> Tensor:
        return self.linear(hidden).float() + nn.functional.embedding(probes, self.illegal)


class Predictor(nn.Module):
    """Everything after the frozen encoder: the part that the two stages train."""

    def __init__(self, architecture: Architecture, language_model: Any = None) -> None:
        super().__init__()
        self.backbone = Backbone(architecture.backbone, architecture.window_steps, language_model)
        width = self.backbone.width
        self.adapter = Adapter(architecture.encoder.output_width, architecture.adapter_width, width)
        self.probe_embedding = ProbeEmbedding(width)
        self.head = StateHead(width)

    def forward(
        self, features: Tensor, probes: Tensor, probe_steps: Tensor, memory: Memory, path: Tensor | None = None
    ) -> Tensor:
        """Next-state logits (batch, probes, states), for any number of probes at any steps.

        `path` is the state that each step began in. Under the first-order mask nothing can see it.
        """
        tokens, asked = self.adapter(features), self.probe_embedding(probes)
        _, hidden = self.backbone(tokens, asked, probe_steps, memory)
        return self.head(hidden, probes)
