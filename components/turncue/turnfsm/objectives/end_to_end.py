"""Tuning: stage two's task again, from audio, so that the encoder too learns what a turn's end sounds like."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from turncue.audio.pcm import to_float
from turncue.pretrained.log_mel import LogMel
from turncue.training.objective import Batch, Example
from turncue.turnfsm.config import StateConfig
from turncue.turnfsm.data.store import SceneStore
from turncue.turnfsm.model.architecture import FRAMES_PER_STEP, MEL_BANDS
from turncue.turnfsm.model.encoder import StreamingEncoder
from turncue.turnfsm.model.predictor import Predictor
from turncue.turnfsm.objectives.state_prediction import ProbedScenes, StatePrediction


class ProbedAudio(ProbedScenes):
    def __init__(self, scenes: SceneStore, config: StateConfig, dropout: float, feature_width: int) -> None:
        super().__init__(scenes, config, dropout)
        self._log_mel, self._feature_width = LogMel(), feature_width

    def _inputs(self, steps: np.ndarray, rng: Generator) -> Example:
        mels = self._log_mel(torch.from_numpy(to_float(steps.ravel()))[None])[0]
        # In rows of one frame each, mels are padded just as features would be.
        frames = mels.reshape(FRAMES_PER_STEP * len(steps), -1)
        return {"mels": frames, "channels": self._channels_kept(self._feature_width, rng)}


class EndToEnd(StatePrediction):
    def __init__(self, encoder: StreamingEncoder, predictor: Predictor) -> None:
        super().__init__(predictor)
        self.encoder = encoder.requires_grad_(True)

    def _features(self, batch: Batch) -> Tensor:
        mels = self.cast(batch["mels"])
        return self.encoder(mels.reshape(len(mels), -1, MEL_BANDS)) * self.cast(batch["channels"])[:, None]
