"""Running a `transformers` Whisper encoder on our features, or on short clips."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu

from turncue.core.clock import Samples

_FRAME_SAMPLES = 320
_NEAR_FRAMES = 25  # of padding after a clip, which are all kept
_EDGE_FRAMES = 2  # at the very end, where the convolutions see past the padding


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


def encode_thinned(whisper: Any, features: Any, clip: Samples, stride: int) -> tuple[Tensor, Tensor]:
    """Nearly what the encoder makes of a clip that is padded to 30 s, at a fraction of the cost.

    Without that padding the decoder repeats itself. But its frames are much alike, so one in `stride` is kept, and
    counts for that many in attention. Returns the frames and the log of what each counts for. A stride of 1 is exact.
    """
    weight, total = whisper.conv1.weight, whisper.config.max_source_positions
    # Few distinct lengths, since each costs the CPU a new kernel.
    near = -(-(len(clip) // _FRAME_SAMPLES + _NEAR_FRAMES) // 16) * 16
    size = (near + _EDGE_FRAMES) * _FRAME_SAMPLES
    mels = features(clip, sampling_rate=features.sampling_rate, max_length=size, return_tensors="pt").input_features
    hidden = gelu(whisper.conv2(gelu(whisper.conv1(mels.to(weight)))))[0].T
    far = torch.arange(near, total - _EDGE_FRAMES).split(stride)
    middles = torch.stack([group[len(group) // 2] for group in far])
    positions = torch.cat([torch.arange(near), middles, torch.arange(total - _EDGE_FRAMES, total)])
    hidden = torch.cat([hidden[:near], hidden[near - 1].expand(len(far), -1), hidden[near:]])
    hidden = (hidden + whisper.embed_positions(positions.to(weight.device)))[None]
    log_weights = torch.tensor([1] * near + [len(group) for group in far] + [1] * _EDGE_FRAMES).log().to(weight)
    for layer in whisper.layers:
        hidden = layer(hidden, log_weights[None, None, None])
    return whisper.layer_norm(hidden)[0], log_weights
