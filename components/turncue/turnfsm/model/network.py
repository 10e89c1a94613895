"""The whole network, and its streaming step."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from turncue.bundle import StateSpec
from turncue.core.clock import STEP_SAMPLES
from turncue.core.states import State, probe
from turncue.pretrained.log_mel import LogMel
from turncue.pretrained.memory import Memory
from turncue.turnfsm.model.ablations import predictor_for
from turncue.turnfsm.model.architecture import Architecture
from turncue.turnfsm.model.encoder import StreamingEncoder
from turncue.turnfsm.model.predictor import Predictor


class TurnFSM(nn.Module):
    def __init__(
        self, architecture: Architecture, encoder: StreamingEncoder | None = None, predictor: Predictor | None = None
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.log_mel = LogMel()
        self.encoder = encoder or StreamingEncoder(architecture.encoder)
        self.predictor = predictor or predictor_for(architecture)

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
        memory = Memory.empty(audio)
        probabilities = self.predictor(self._features(audio, memory), probes, last_step, memory).softmax(-1)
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
        return self.encoder(mels.to(next(self.encoder.parameters()).dtype), memory)
