"""The frozen encoder's output for each scene, computed once so that neither stage has to run it."""

from collections.abc import Iterator

import numpy as np
import torch

from turncue.audio.pcm import to_float
from turncue.core.clock import MELS_PER_STEP, STEP_SAMPLES
from turncue.pretrained.log_mel import LogMel
from turncue.training.objective import rounded_up
from turncue.turnfsm.data.store import Scene, SceneStore
from turncue.turnfsm.model.encoder import StreamingEncoder

_PIECE_STEPS = 400
TYPICAL_CLIPS, _TYPICAL_STEPS = 24, 100


def typical_audio(scenes: SceneStore) -> torch.Tensor:
    """The beginnings of scenes from all over the store: (clips, samples)."""
    chosen = np.linspace(0, len(scenes) - 1, TYPICAL_CLIPS).astype(int)
    clips = [to_float(np.resize(scenes.array(index), _TYPICAL_STEPS * STEP_SAMPLES)) for index in chosen]
    return torch.from_numpy(np.stack(clips))


@torch.inference_mode()
def encode(scenes: SceneStore, encoder: StreamingEncoder) -> Iterator[Scene]:
    shape, log_mel, weight = encoder.shape, LogMel(), next(encoder.parameters())
    # A long scene goes in pieces, each with all the audio before it that its output can depend on.
    for audio, turns, step_weights in scenes:
        padded = np.pad(audio, ((0, rounded_up(len(audio)) - len(audio)), (0, 0)))
        mels = log_mel(torch.from_numpy(to_float(padded.ravel()))[None]).to(weight)
        pieces = []
        for start in range(0, len(audio), _PIECE_STEPS):
            first = max(0, start - shape.reach_steps)
            frames = encoder(mels[:, first * MELS_PER_STEP : (start + _PIECE_STEPS) * MELS_PER_STEP])
            pieces.append(frames.reshape(-1, 2 * shape.output_width)[start - first :])
        yield Scene(torch.cat(pieces)[: len(audio)].half().cpu().numpy(), turns, step_weights)
