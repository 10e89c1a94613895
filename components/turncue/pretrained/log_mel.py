import math

import torch
from torch import Tensor, nn

from turncue.audio.mel import mel_filters
from turncue.core.clock import MELS_PER_STEP, STEP_SAMPLES
from turncue.pretrained.memory import Memory

_WINDOW = 400
_HOP = STEP_SAMPLES // MELS_PER_STEP
_BINS = _WINDOW // 2 + 1
# Whisper floors each clip relative to its loudest moment, which a stream cannot know. This fixed floor lies just
# above 16-bit rounding noise, so digital silence looks like a very quiet room.
_FLOOR = 1e-8


class LogMel(nn.Module):
    """Whisper's features made causal: each frame ends where its 10 ms end, and depends on nothing else."""

    STATE = "log_mel"
    fourier: Tensor
    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        time = torch.arange(_WINDOW, dtype=torch.float64, device="cpu")
        angles = 2 * math.pi / _WINDOW * time[:, None] * time[:_BINS]
        hann = 0.5 - 0.5 * torch.cos(2 * math.pi / _WINDOW * time)
        fourier = hann[:, None] * torch.cat([angles.cos(), angles.sin()], dim=1)
        # Centring the basis removes each frame's mean, and with it any DC offset.
        self.register_buffer("fourier", (fourier - fourier.mean(0)).float(), persistent=False)
        self.register_buffer("filters", torch.from_numpy(mel_filters() / _FLOOR).repeat(2, 1), persistent=False)

    def forward(self, audio: Tensor, memory: Memory | None = None) -> Tensor:
        """(batch, samples) to (batch, frames, bands)."""
        hops = (memory or Memory.empty(audio)).with_tail(self.STATE, audio.reshape(audio.shape[0], -1, _HOP), 2)
        frames = torch.cat([hops[:, :-2, 3 * _HOP - _WINDOW :], hops[:, 1:-1], hops[:, 2:]], dim=-1)
        spectrum = frames @ self.fourier
        # In units of the floor, because ONNX's optimiser drops the addition of anything as small as the floor itself.
        log_mels = torch.log((spectrum * spectrum) @ self.filters + 1)
        return log_mels * (0.25 / math.log(10)) + (math.log10(_FLOOR) + 4) / 4
