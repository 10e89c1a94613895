"""Running a `transformers` Whisper encoder on our features."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu


def whisper_layers(whisper: Any, mels: Tensor) -> Iterator[Tensor]:
    """The input of its first layer and the output of each, at 50 Hz, for a clip of any length up to 30 s."""
    floor = mels.amax(dim=(1, 2), keepdim=True) - 2  # Whisper was trained on 80 dB of range
    # Our frames end where Whisper's are centred, a frame later.
    return whisper_frames(whisper, torch.cat([mels[:, 1:], mels[:, -1:]], dim=1).maximum(floor).transpose(1, 2))


def whisper_frames(whisper: Any, mels: Tensor) -> Iterator[Tensor]:
    """The same from Whisper's own features: (batch, bands, frames)."""
    hidden = gelu(whisper.conv2(gelu(whisper.conv1(mels)))).transpose(1, 2)
    hidden = hidden + whisper.embed_positions(torch.arange(hidden.shape[1], device=mels.device))
    yield hidden
    for layer in whisper.layers:
        yield (hidden := layer(hidden, None))
