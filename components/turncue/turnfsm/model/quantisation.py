"""Int8 layers. Each one's input scale is fixed at export, so that no stream can affect another's rounding."""

import copy
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from turncue.core.clock import STEP_SAMPLES
from turncue.core.states import PROBE_COUNT
from turncue.streaming.slots import Slots
from turncue.turnfsm.model.network import TurnFSM

_SMALLEST_LAYER = 10_000  # weights; below this, int8 saves nothing
_LARGEST_CODE = 64  # an x86 CPU without VNNI adds pairs of products in 16 bits, which larger codes could overflow


class Int8Linear(nn.Module):
    codes: Tensor
    scales: Tensor
    input_scale: Tensor
    input_zero: Tensor

    def __init__(self, linear: nn.Linear, lowest: float, highest: float) -> None:
        super().__init__()
        weight, input_scale = linear.weight.detach().T, max(highest - lowest, 1e-6) / 255
        self.register_buffer("scales", weight.abs().amax(0).clamp(min=1e-12) / _LARGEST_CODE)
        self.register_buffer("codes", (weight / self.scales).round().to(torch.int8).contiguous())
        self.register_buffer("input_scale", torch.tensor(input_scale))
        self.register_buffer("input_zero", torch.tensor(round(-lowest / input_scale), dtype=torch.uint8))
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        """For export only: torch runs the weights that `dequantise` restores."""
        rounded = torch.onnx.ops.symbolic(
            "QuantizeLinear", (inputs, self.input_scale, self.input_zero), dtype=torch.uint8, shape=inputs.shape
        )
        return torch.onnx.ops.symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (rounded, self.codes, self.input_scale, self.scales, self.input_zero, None, self.bias),
            dtype=inputs.dtype,
            shape=(*inputs.shape[:-1], self.codes.shape[1]),
            version=1,
        )


@torch.no_grad()
def _input_ranges(model: TurnFSM, audio: Tensor) -> dict[str, tuple[float, float]]:
    """Of each large layer, as `audio` (clips, samples) streams through. A range always holds zero."""
    ranges: dict[str, tuple[float, float]] = defaultdict(lambda: (0, 0))

    def widen(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        ranges[name] = min(ranges[name][0], inputs[0].min().item()), max(ranges[name][1], inputs[0].max().item())

    slots = Slots(model.state_specs(), lambda spec, count: torch.zeros(count, *spec.shape))
    mine = np.array([slots.acquire() for _ in audio])
    hooks = [
        layer.register_forward_pre_hook(partial(widen, name))
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and layer.weight.numel() >= _SMALLEST_LAYER
    ]
    by_playback = torch.arange(PROBE_COUNT).reshape(2, 1, -1)
    for number, heard in enumerate(audio.split(STEP_SAMPLES, dim=1)):
        probes = by_playback[(torch.arange(len(audio)) + number) % 2]
        slots.write(mine, model.step(heard, probes, torch.from_numpy(slots.positions[mine]), slots.read(mine))[1])
    for hook in hooks:
        hook.remove()
    return ranges


def quantised(model: TurnFSM, typical_audio: Tensor) -> nn.Module:
    model = copy.deepcopy(model)
    for name, (lowest, highest) in _input_ranges(model, typical_audio).items():
        layer = model.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        model.set_submodule(name, Int8Linear(layer, lowest, highest))
    return model


def dequantise(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """A float model's state dict from one that may hold int8 layers."""
    weights = dict(stored)
    for layer in [name.removesuffix(".codes") for name in stored if name.endswith(".codes")]:
        weights[f"{layer}.weight"] = (weights.pop(f"{layer}.codes") * weights.pop(f"{layer}.scales")).T.contiguous()
        del weights[f"{layer}.input_scale"], weights[f"{layer}.input_zero"]
    return weights
