"""The whole network, and its streaming step."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from turncue.clock import STEP_SAMPLES
from turncue.model.architecture import FRAMES_PER_STEP, Architecture
from turncue.model.attention import HIDDEN
from turncue.model.backbone import Backbone
from turncue.model.encoder import StreamingEncoder
from turncue.model.log_mel import LogMel
from turncue.model.memory import Memory
from turncue.states import QUESTIONS, State, probe, successors
from turncue.streaming.slots import StateSpec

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


class StateHead(nn.Module):
    """Logits of the next state, in which an illegal transition has no probability at all."""

    illegal: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, len(State))
        nn.init.normal_(self.linear.weight, std=0.1 / width**0.5)
        legal = [successors(state, playback) for playback in (False, True) for state in QUESTIONS]
        illegal = [[0.0 if state in following else HIDDEN for state in State] for following in legal]
        self.register_buffer("illegal", torch.tensor(illegal, device="cpu"), persistent=False)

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

    def forward(self, features: Tensor, probes: Tensor, probe_steps: Tensor, memory: Memory | None = None) -> Tensor:
        """Next-state logits (batch, probes, states), for any number of probes at any steps."""
        tokens, asked = self.adapter(features), self.probe_embedding(probes)
        _, hidden = self.backbone(tokens, asked, probe_steps, memory or Memory.empty(features))
        return self.head(hidden, probes)


class TurnFSM(nn.Module):
    def __init__(
        self, architecture: Architecture, encoder: StreamingEncoder | None = None, predictor: Predictor | None = None
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.log_mel = LogMel()
        self.encoder = encoder or StreamingEncoder(architecture.encoder)
        self.predictor = predictor or Predictor(architecture)

    def forward(self, audio: Tensor, probes: Tensor, memory: Memory | None = None) -> Tensor:
        """Logits (batch, steps, probes, states) for `probes` (batch, steps, probes) over whole steps of audio."""
        memory = memory or Memory.empty(audio)
        steps = torch.arange(probes.shape[1], device=probes.device)[None, :, None].expand_as(probes)
        logits = self.predictor(self._features(audio, memory), probes.flatten(1), steps.flatten(1), memory)
        return logits.reshape(*probes.shape, -1)

    def step(
        self, audio: Tensor, probes: Tensor, position: Tensor, state: Mapping[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The streaming step, a pure function: probabilities, and what to write into `state` for the next one."""
        memory = Memory(position, state)
        return self(audio, probes, memory).softmax(-1), memory.new

    def utterance(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        """For whole clips (batch, samples), in one pass: the probabilities that each is complete, and valid."""
        audio = nn.functional.pad(audio, (-audio.shape[1] % STEP_SAMPLES, 0))
        probes = torch.tensor([probe(State.LISTEN), probe(State.SUBMIT)], device=audio.device).expand(len(audio), 2)
        last_step = torch.full_like(probes, audio.shape[1] // STEP_SAMPLES - 1)
        probabilities = self.predictor(self._features(audio, Memory.empty(audio)), probes, last_step).softmax(-1)
        return probabilities[:, 0, State.SUBMIT], probabilities[:, 1, State.ACCEPT]

    def state_specs(self) -> list[StateSpec]:
        """What one stream must remember, found by running a step."""
        audio = self.log_mel.fourier.new_zeros(1, STEP_SAMPLES)
        memory = Memory.empty(audio)
        with torch.no_grad():
            self(audio, audio.new_zeros(1, 1, 1, dtype=torch.long), memory)
        return [
            StateSpec(name, (new.shape[1], memory.ring_sizes[name], new.shape[3]), ring_entries=new.shape[2])
            if name in memory.ring_sizes
            else StateSpec(name, tuple(new.shape[1:]))
            for name, new in memory.new.items()
        ]

    def _features(self, audio: Tensor, memory: Memory) -> Tensor:
        mels = self.log_mel(audio.float(), memory)
        return self.encoder(mels.to(self.predictor.head.linear.weight.dtype), memory)
