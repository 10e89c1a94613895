"""Two streaming encoders behind one interface: log-mel at 100 Hz in, features at 25 Hz out, with no look-ahead."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from turncue.pretrained.memory import Memory
from turncue.turnfsm.model.architecture import FRAMES_PER_STEP, MEL_BANDS, EncoderShape, readout_layers
from turncue.turnfsm.model.attention import HIDDEN, attend

# Adam moves every weight about equally fast, and a bias on attention scores has much further to go than the rest.
BIAS_SCALE = 10.0


class WindowedAttention(nn.Module):
    """Self-attention over the recent past, which knows how old a frame is but not what time it is."""

    def __init__(self, shape: EncoderShape, name: str) -> None:
        super().__init__()
        self.name, self.heads, self.window = name, shape.heads, shape.window_steps * FRAMES_PER_STEP
        self.norm = nn.LayerNorm(shape.width)
        self.project = nn.Linear(shape.width, 3 * shape.width)
        self.output = nn.Linear(shape.width, shape.width)
        slopes = torch.logspace(0, -5, shape.heads, base=2)
        self.age_bias = nn.Parameter(-slopes * torch.arange(self.window)[:, None] / BIAS_SCALE)

    def forward(self, frames: Tensor, ages: Tensor, memory: Memory) -> Tensor:
        projected = self.project(self.norm(frames)).unflatten(-1, (3 * self.heads, -1)).transpose(1, 2)
        query, key, value = projected.split(self.heads, dim=1)
        bias_by_age = functional.pad(self.age_bias * BIAS_SCALE, (0, 0, 0, 1), value=HIDDEN)
        bias = functional.embedding(ages, bias_by_age).permute(0, 3, 1, 2)
        keys = memory.with_ring(f"{self.name}.keys", key, self.window)
        values = memory.with_ring(f"{self.name}.values", value, self.window)
        return self.output(attend(query * query.shape[-1] ** -0.5, keys, values, bias).flatten(2))


def _feed_forward(shape: EncoderShape, activation: nn.Module) -> nn.Sequential:
    width, hidden = shape.width, shape.feed_forward
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), activation, nn.Linear(hidden, width))


class WhisperFrontEnd(nn.Module):
    """Whisper's two convolutions, looking only back, and then pairs of frames averaged to halve its 50 Hz.

    They are written as linear layers over stacked frames, which lets them run in int8 with the rest.
    """

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.first = nn.Linear(3 * MEL_BANDS, shape.width)
        self.second = nn.Linear(3 * shape.width, shape.width)
        self.position = nn.Parameter(torch.zeros(shape.width))

    def forward(self, mels: Tensor, memory: Memory) -> Tensor:
        mels = memory.with_tail("front.first", mels, 2)
        hidden = functional.gelu(self.first(torch.cat([mels[:, :-2], mels[:, 1:-1], mels[:, 2:]], dim=-1)))
        previous = memory.with_tail("front.second", hidden, 1)[:, :-1:2]
        pairs = hidden.reshape(hidden.shape[0], -1, 2 * hidden.shape[2])
        hidden = functional.gelu(self.second(torch.cat([previous, pairs], dim=-1)))
        return hidden.unflatten(1, (-1, 2)).mean(2) + self.position


class WhisperLayer(nn.Module):
    def __init__(self, shape: EncoderShape, name: str) -> None:
        super().__init__()
        self.attention = WindowedAttention(shape, name)
        self.feed_forward = _feed_forward(shape, nn.GELU())

    def forward(self, frames: Tensor, ages: Tensor, memory: Memory) -> Tensor:
        frames = frames + self.attention(frames, ages, memory)
        return frames + self.feed_forward(frames)


class VggFrontEnd(nn.Module):
    """Two blocks of two 3x3 convolutions, each block halving time and frequency."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        narrow, wide = shape.vgg_channels, 2 * shape.vgg_channels
        sizes = [(1, narrow), (narrow, narrow), (narrow, wide), (wide, wide)]
        self.convolutions = nn.ModuleList(nn.Conv2d(inputs, outputs, 3, padding=(0, 1)) for inputs, outputs in sizes)
        self.output = nn.Linear(wide * MEL_BANDS // 4, shape.width)

    def forward(self, mels: Tensor, memory: Memory) -> Tensor:
        hidden = mels[:, None]
        for index, convolution in enumerate(self.convolutions):
            hidden = convolution(memory.with_tail(f"front.{index}", hidden.transpose(1, 2), 2).transpose(1, 2)).relu()
            if index % 2:
                hidden = functional.max_pool2d(hidden, 2)
        return self.output(hidden.transpose(1, 2).flatten(2))


class ConformerLayer(nn.Module):
    def __init__(self, shape: EncoderShape, name: str) -> None:
        super().__init__()
        width = shape.width
        self.name, self.kernel = name, shape.convolution_kernel
        self.before, self.after = _feed_forward(shape, nn.SiLU()), _feed_forward(shape, nn.SiLU())
        self.attention = WindowedAttention(shape, name)
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.depthwise = nn.Conv1d(width, width, self.kernel, groups=width)
        # Layer norm, where the original has batch norm, keeps the streams of a batch independent.
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.SiLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, frames: Tensor, ages: Tensor, memory: Memory) -> Tensor:
        frames = frames + 0.5 * self.before(frames)
        frames = frames + self.attention(frames, ages, memory)
        gated = memory.with_tail(f"{self.name}.convolution", self.gate(frames), self.kernel - 1)
        frames = frames + self.mix(self.depthwise(gated.transpose(1, 2)).transpose(1, 2))
        return self.norm(frames + 0.5 * self.after(frames))


class StreamingEncoder(nn.Module):
    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.shape = shape
        is_whisper = shape.kind == "whisper"
        self.front_end = WhisperFrontEnd(shape) if is_whisper else VggFrontEnd(shape)
        layer = WhisperLayer if is_whisper else ConformerLayer
        self.layers = nn.ModuleList(layer(shape, f"encoder.{index}") for index in range(shape.layers))
        self.readouts = nn.ModuleDict(
            {
                str(depth): nn.Sequential(nn.LayerNorm(shape.width), nn.Linear(shape.width, shape.readout_width))
                for depth in readout_layers(shape.layers, shape.readouts)
            }
        )

    def forward(self, mels: Tensor, memory: Memory | None = None) -> Tensor:
        """(batch, 8 per step, bands) to (batch, 2 per step, output width)."""
        memory = memory or Memory.empty(mels)
        frames = self.front_end(mels, memory)
        count = frames.shape[1]
        # With no past, every row has the same ages.
        queries = torch.arange(count, device=mels.device).expand(1 if memory.past is None else mels.shape[0], count)
        ages = memory.ages(queries, count, self.shape.window_steps * FRAMES_PER_STEP, FRAMES_PER_STEP)
        outputs = []
        for depth, layer in enumerate(self.layers, start=1):
            frames = layer(frames, ages, memory)
            if str(depth) in self.readouts:
                outputs.append(self.readouts[str(depth)](frames))
        return torch.cat(outputs, dim=-1)
