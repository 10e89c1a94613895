"""Int8 weights in the block layout of ONNX Runtime's MatMulNBits."""

import copy

import torch
from torch import Tensor, nn

_BLOCK = 64
_ZERO = 128
_INT8_ARITHMETIC = 4  # MatMulNBits then scales activations by row and block, so streams cannot affect each other
_SMALLEST_LAYER = 10_000  # weights; below this, int8 saves nothing


class Int8Linear(nn.Module):
    codes: Tensor
    scales: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.outputs, self.inputs = linear.weight.shape
        blocks = nn.functional.pad(linear.weight.detach(), (0, -self.inputs % _BLOCK)).unflatten(1, (-1, _BLOCK))
        scales = blocks.abs().amax(-1).clamp(min=1e-12) / 127
        self.register_buffer("codes", ((blocks / scales[..., None]).round() + _ZERO).to(torch.uint8))
        self.register_buffer("scales", scales)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        """For export only: torch runs the weights that `dequantise` restores."""
        outputs = torch.onnx.ops.symbolic(
            "com.microsoft::MatMulNBits",
            (inputs, self.codes, self.scales),
            {"K": self.inputs, "N": self.outputs, "bits": 8, "block_size": _BLOCK, "accuracy_level": _INT8_ARITHMETIC},
            dtype=inputs.dtype,
            shape=(*inputs.shape[:-1], self.outputs),
            version=1,
        )
        return outputs if self.bias is None else outputs + self.bias


def quantised(model: nn.Module) -> nn.Module:
    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear) and child.weight.numel() >= _SMALLEST_LAYER:
                setattr(parent, name, Int8Linear(child))
    return model


def dequantise(stored: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """A state dict for `model` from one that may hold int8 layers."""
    weights = dict(stored)
    for layer in [name.removesuffix(".codes") for name in stored if name.endswith(".codes")]:
        blocks = (weights.pop(f"{layer}.codes").float() - _ZERO) * weights.pop(f"{layer}.scales")[..., None]
        weights[f"{layer}.weight"] = blocks.flatten(1)[:, : model.get_parameter(f"{layer}.weight").shape[1]]
    return weights
