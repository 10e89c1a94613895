"""Stage two: the adapter and the LM learn to predict the next state."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from turncue.pretrained.memory import Memory
from turncue.training.objective import Batch, Example, Examples, Objective
from turncue.turnfsm.config import StateConfig
from turncue.turnfsm.data.store import SceneStore
from turncue.turnfsm.data.targets import drop_task, keep_to_path, labelled_path, targets_for
from turncue.turnfsm.model.architecture import FRAMES_PER_STEP
from turncue.turnfsm.model.predictor import Predictor

_MAX_HOLD_WEIGHT = 4


def hold_weights(features: SceneStore) -> np.ndarray:
    """For each scene, what makes its shard's holds count as much as its ends.

    A shard is of one corpus. If nearly all of its pauses were ends, the sound of the source would give the answer.
    """
    counts = np.zeros((len(features), 2))
    for scene, (turns, _) in enumerate(features.outlines()):
        for turn in turns:
            counts[scene] += turn.label.is_finished_turn, len(turn.spans) - len(turn.cut_short) - 1
    ends, holds = (np.bincount(features.file_of, column) for column in counts.T)
    return np.clip(ends / np.maximum(holds, 1), 1, _MAX_HOLD_WEIGHT)[features.file_of]


class ProbedScenes(Examples):
    def __init__(self, features: SceneStore, config: StateConfig, dropout: float) -> None:
        self._features, self._config, self._dropout = features, config, dropout
        self._hold_weights = hold_weights(features)
        self._pieces = [
            (scene, slice(int(piece[0]), int(piece[-1]) + 1))
            for scene, steps in enumerate(features.steps)
            for piece in np.array_split(np.arange(steps), -(-steps // config.max_scene_steps))
        ]
        self.lengths = np.array([piece.stop - piece.start for _, piece in self._pieces], int)

    def expect(self, indices: np.ndarray) -> None:
        self._features.expect(self._pieces[index][0] for index in indices)

    def make(self, index: int, rng: Generator) -> Example:
        scene, piece = self._pieces[index]
        turns, step_weights, config = self._features.turns(scene), self._features.step_weights(scene), self._config
        targets = targets_for(turns, len(step_weights), config, self._hold_weights[scene])
        if config.single_path:
            keep_to_path(targets, turns)
        if config.tasks != "both":
            drop_task(targets, "rejection" if config.tasks == "completeness" else "completeness")
        targets, path = targets.as_heard(step_weights), labelled_path(turns, len(step_weights))[step_weights > 0]
        steps, probes = targets.draw(rng)
        inside = (steps >= piece.start) & (steps < piece.stop)
        steps, probes = steps[inside], probes[inside]
        return self._inputs(self._features.array(scene)[piece], rng) | {
            "path": torch.from_numpy(path[piece].repeat(FRAMES_PER_STEP)),  # padded as features
            "probes": torch.from_numpy(probes),
            "probe_steps": torch.from_numpy(steps - piece.start),
            "answers": torch.from_numpy(targets.answers[steps, probes] * targets.weight[steps, probes, None]),
        }

    def _inputs(self, steps: np.ndarray, rng: Generator) -> Example:
        features = torch.tensor(steps).reshape(FRAMES_PER_STEP * len(steps), -1)
        return {"features": features * self._channels_kept(features.shape[1], rng)}

    def _channels_kept(self, width: int, rng: Generator) -> Tensor:
        """Whole channels drop out, for the whole scene: single values would just be averaged away."""
        return torch.from_numpy((rng.random(width) >= self._dropout) / (1 - self._dropout)).float()


class StatePrediction(Objective):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor.requires_grad_(True)

    def forward(self, batch: Batch) -> Tensor:
        features, path = self._features(batch), batch["path"][:, ::FRAMES_PER_STEP]
        logits = self.predictor(features, batch["probes"], batch["probe_steps"], Memory.empty(features), path)
        answers = batch["answers"].float()
        return -(answers * logits.log_softmax(-1)).sum((1, 2)) / answers.sum((1, 2)).clamp(min=1)

    def _features(self, batch: Batch) -> Tensor:
        return self.cast(batch["features"])
