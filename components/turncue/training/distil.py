"""The encoder stage: a streaming encoder learns to predict what Whisper, which hears the future, computes."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from turncue.audio.spans import within
from turncue.clock import step_ends
from turncue.model.architecture import readout_layers
from turncue.model.encoder import StreamingEncoder
from turncue.model.log_mel import LogMel
from turncue.training.objective import Batch, Example, Examples, Objective
from turncue.training.store import SceneStore

_CROP_TRIES = 3
_SILENCE_WEIGHT = 0.3


class Crops(Examples):
    def __init__(self, scenes: SceneStore, crop_steps: int) -> None:
        self._scenes, self._steps, self._log_mel = scenes, crop_steps, LogMel()
        self._scene_of = np.repeat(np.arange(len(scenes)), np.maximum(1, scenes.steps // crop_steps))
        self.lengths = np.full(len(self._scene_of), crop_steps)

    def make(self, index: int, rng: Generator) -> Example:
        audio, turns = self._scenes.array(self._scene_of[index]), self._scenes.turns(self._scene_of[index])
        audio = np.pad(audio, ((0, max(0, self._steps - len(audio))), (0, 0)))
        busy = within(step_ends(len(audio)), [(start, end + 0.2) for turn in turns for start, end in turn.spans])
        starts = rng.integers(len(audio) - self._steps + 1, size=_CROP_TRIES)
        crop = max((slice(start, start + self._steps) for start in starts), key=lambda crop: busy[crop].sum())
        mels = self._log_mel(torch.from_numpy(audio[crop].reshape(1, -1) / np.float32(32768)))[0]
        return {"mels": mels, "weights": torch.from_numpy(np.where(busy[crop], 1, _SILENCE_WEIGHT).repeat(2)).float()}


class Distillation(Objective):
    mean: Tensor
    deviation: Tensor

    def __init__(self, encoder: StreamingEncoder, teacher: Any, sample: Batch) -> None:
        super().__init__()
        self.encoder, self.teacher = encoder, teacher.requires_grad_(False)
        self._depths = readout_layers(len(teacher.layers), encoder.shape.readouts)
        # Whisper's states carry their absolute position, which a stream does not have. This term explains it.
        self.position_term = nn.Linear(teacher.config.d_model, encoder.shape.output_width, bias=False)
        for layer in (
            self.position_term,
            *(layer for layer in encoder.readouts.modules() if isinstance(layer, nn.Linear)),
        ):
            nn.init.zeros_(layer.weight)
        # A few of Whisper's dimensions are huge; standardised, they all count alike.
        states = self._teach(sample["mels"])[0].flatten(0, 1)
        self.register_buffer("mean", states.mean(0))
        self.register_buffer("deviation", states.std(0) + 1e-3)

    @torch.no_grad()
    def _teach(self, mels: Tensor) -> tuple[Tensor, Tensor]:
        """The teacher's states and its position embeddings at 25 Hz, for a clip of any length."""
        floor = mels.amax(dim=(1, 2), keepdim=True) - 2  # Whisper was trained on 80 dB of range
        # Our frames end where Whisper's are centred, a frame later.
        mels = torch.cat([mels[:, 1:], mels[:, -1:]], dim=1).maximum(floor).transpose(1, 2)
        hidden = nn.functional.gelu(self.teacher.conv2(nn.functional.gelu(self.teacher.conv1(mels)))).transpose(1, 2)
        positions = self.teacher.embed_positions(torch.arange(hidden.shape[1], device=mels.device))
        hidden, states = hidden + positions, []
        for depth, layer in enumerate(self.teacher.layers, start=1):
            hidden = layer(hidden, None)
            states += [nn.functional.layer_norm(hidden, hidden.shape[-1:])] * self._depths.count(depth)
        return torch.cat(states, dim=-1).unflatten(1, (-1, 2)).mean(2), positions[::2]

    def forward(self, batch: Batch) -> Tensor:
        mels = self.cast(batch["mels"])
        states, positions = self._teach(mels)
        predicted = self.encoder(mels) + self.position_term(positions)
        target = (states - self.mean) / self.deviation
        errors = nn.functional.smooth_l1_loss(predicted.float(), target.float(), reduction="none").mean(-1)
        return (errors * batch["weights"]).sum(1) / batch["weights"].sum(1)
