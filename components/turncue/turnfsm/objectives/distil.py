"""The encoder stage: a streaming encoder learns to predict what Whisper, which hears the future, computes."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from turncue.audio.pcm import to_float
from turncue.audio.spans import within
from turncue.core.clock import step_ends
from turncue.core.states import PROBE_COUNT, State
from turncue.pretrained.log_mel import LogMel
from turncue.pretrained.whisper import whisper_layers
from turncue.training.objective import Batch, Example, Examples, Objective
from turncue.turnfsm.config import DistilConfig
from turncue.turnfsm.data.store import SceneStore
from turncue.turnfsm.data.targets import targets_for
from turncue.turnfsm.model.architecture import FRAMES_PER_STEP, readout_layers
from turncue.turnfsm.model.encoder import StreamingEncoder
from turncue.turnfsm.model.predictor import illegal_transitions
from turncue.turnfsm.objectives.state_prediction import hold_weights

_CROP_TRIES = 3
_SILENCE_WEIGHT = 0.3
_CUE_WIDTH = 128


class Crops(Examples):
    def __init__(self, scenes: SceneStore, config: DistilConfig) -> None:
        self._scenes, self._config, self._log_mel = scenes, config, LogMel()
        self._scene_of = np.repeat(np.arange(len(scenes)), np.maximum(1, scenes.steps // config.crop_steps))
        self._hold_weights = hold_weights(scenes)
        self.lengths = np.full(len(self._scene_of), config.crop_steps)

    def expect(self, indices: np.ndarray) -> None:
        self._scenes.expect(self._scene_of[indices])

    def make(self, index: int, rng: Generator) -> Example:
        scene, steps = self._scene_of[index], self._config.crop_steps
        audio, turns = self._scenes.array(scene), self._scenes.turns(scene)
        padding = (0, max(0, steps - len(audio)))
        audio = np.pad(audio, (padding, (0, 0)))
        step_weights = np.pad(self._scenes.step_weights(scene), padding, constant_values=1)
        times = step_ends(len(step_weights))[step_weights > 0]
        busy = within(times, [(start, end + 0.2) for turn in turns for start, end in turn.spans])
        starts = rng.integers(len(audio) - steps + 1, size=_CROP_TRIES)
        crop = max((slice(start, start + steps) for start in starts), key=lambda crop: busy[crop].sum())
        targets = targets_for(turns, len(step_weights), self._config, self._hold_weights[scene]).as_heard(step_weights)
        example = {
            "weights": np.where(busy[crop], 1, _SILENCE_WEIGHT).repeat(FRAMES_PER_STEP),
            "answers": (targets.answers * (targets.sampling_rate * targets.weight)[..., None])[crop],
        }
        mels = self._log_mel(torch.from_numpy(to_float(audio[crop].ravel()))[None])[0]
        return {"mels": mels} | {name: torch.tensor(array, dtype=torch.float32) for name, array in example.items()}


class Distillation(Objective):
    mean: Tensor
    deviation: Tensor
    illegal: Tensor

    def __init__(self, encoder: StreamingEncoder, teacher: Any, sample_mels: Tensor, cue_weight: float) -> None:
        super().__init__()
        self.encoder, self.teacher, self._cue_weight = encoder, teacher.requires_grad_(False), cue_weight
        self._depths, width = readout_layers(len(teacher.layers), encoder.shape.readouts), encoder.shape.output_width
        # Whisper's states carry their absolute position, which a stream does not have. This term explains it.
        self.position_term = nn.Linear(teacher.config.d_model, width, bias=False)
        for layer in (self.position_term, *encoder.readouts.modules()):
            if isinstance(layer, nn.Linear):
                nn.init.zeros_(layer.weight)
        # Whisper's states say little about intonation, so a small head also answers stage two's questions.
        self.cue_head = nn.Sequential(
            nn.Linear(FRAMES_PER_STEP * width, _CUE_WIDTH), nn.GELU(), nn.Linear(_CUE_WIDTH, PROBE_COUNT * len(State))
        )
        self.register_buffer("illegal", illegal_transitions())
        # A few of Whisper's dimensions are huge; standardised, they all count alike.
        states = self._teacher_states(sample_mels).flatten(0, 1)
        self.register_buffer("mean", states.mean(0))
        self.register_buffer("deviation", states.std(0) + 1e-3)

    @torch.no_grad()
    def _teacher_states(self, mels: Tensor) -> Tensor:
        """The teacher's states at 25 Hz. Deeper ones depend more on future audio, so their targets are delayed more."""
        layers, states = list(whisper_layers(self.teacher, mels)), []
        for depth in self._depths:
            frames = nn.functional.layer_norm(layers[depth], layers[depth].shape[-1:]).unflatten(1, (-1, 2)).mean(2)
            delay = 2 if 2 * depth > len(self.teacher.layers) else 1
            states.append(torch.cat([frames[:, :1]] * delay + [frames[:, :-delay]], dim=1))
        return torch.cat(states, dim=-1)

    def forward(self, batch: Batch) -> Tensor:
        mels = self.cast(batch["mels"])
        features, target = self.encoder(mels), (self._teacher_states(mels) - self.mean) / self.deviation
        positions = self.teacher.embed_positions(torch.arange(0, mels.shape[1] // 2, 2, device=mels.device))
        predicted = features + self.position_term(positions)
        errors = nn.functional.smooth_l1_loss(predicted.float(), target.float(), reduction="none").mean(-1)
        answers = batch["answers"].float()
        cues = self.cue_head(features.reshape(*answers.shape[:2], -1)).float().reshape(answers.shape)
        cue_errors = -(answers * (cues + self.illegal).log_softmax(-1)).sum((2, 3)).mean(1)
        return (errors * batch["weights"]).sum(1) / batch["weights"].sum(1) + self._cue_weight * cue_errors
