"""The one place that chooses between CPU, CUDA and Ascend."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from turncue.core.errors import TurncueError

if TYPE_CHECKING:
    import torch

DeviceName = Literal["auto", "cpu", "cuda", "npu"]
Precision = Literal["auto", "fp32", "bf16"]


@dataclass(frozen=True)
class Device:
    kind: str  # as torch and DeepSpeed call it
    collectives: str
    resource: str | None  # as Ray calls it

    def open(self) -> "torch.device":
        import torch

        if self.kind == "npu":
            if find_spec("torch_npu") is None:
                raise TurncueError("Ascend needs Huawei's CANN toolkit and the ascend extra")
            import_module("torch_npu")  # registers the device with torch
        if not getattr(torch, self.kind).is_available():
            raise TurncueError(f"this machine has no {self.kind} device")
        return torch.device(self.kind)

    def dtype(self, precision: Precision) -> "torch.dtype":
        """`auto` is bfloat16 wherever the hardware has it; emulated, it is many times slower than float32."""
        import torch

        if precision == "auto" and self.kind == "cpu":
            precision = "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
        elif precision == "auto" and self.kind == "cuda":
            precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
        return torch.float32 if precision == "fp32" else torch.bfloat16


DEVICES = {
    "cuda": Device("cuda", "nccl", "GPU"),
    "npu": Device("npu", "hccl", "NPU"),
    "cpu": Device("cpu", "gloo", None),
}


def choose_for_cluster(name: DeviceName, resources: dict[str, float]) -> Device:
    if name != "auto":
        return DEVICES[name]
    return next(device for device in DEVICES.values() if device.resource is None or resources.get(device.resource))


def choose_here(name: DeviceName = "auto") -> Device:
    import torch

    return choose_for_cluster(name, {"GPU": torch.cuda.device_count(), "NPU": find_spec("torch_npu") is not None})
