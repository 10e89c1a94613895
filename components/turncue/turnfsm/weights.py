"""A network into a bundle, and back."""

from pathlib import Path
from typing import Literal

import torch
from safetensors.torch import load_file, save_file

from turncue.bundle import STEP, WEIGHTS, digest, read_as
from turncue.pretrained.tensors import save_one_by_one
from turncue.turnfsm.manifest import TurnFSMManifest
from turncue.turnfsm.model.network import TurnFSM
from turncue.turnfsm.model.quantisation import dequantise, quantised


def save_bundle(
    model: TurnFSM, folder: Path, weights: Literal["int8", "float32", "bfloat16"], typical_audio: torch.Tensor
) -> TurnFSMManifest:
    """`typical_audio` (clips, samples) sets the scales of `int8`. `bfloat16`, for accelerators, has no ONNX step."""
    folder.mkdir(parents=True, exist_ok=True)
    specs, stored = model.state_specs(), quantised(model, typical_audio) if weights == "int8" else model
    tensors, files = stored.state_dict(), [WEIGHTS]
    if weights == "bfloat16":
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        save_one_by_one(shapes, tensors.values(), torch.bfloat16, folder / WEIGHTS)
    else:
        from turncue.turnfsm.model.export import export_step

        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / WEIGHTS)
        (folder / WEIGHTS).chmod(folder.stat().st_mode & 0o666)  # safetensors makes its files private
        export_step(stored, specs, folder / WEIGHTS, folder / STEP)
        files.append(STEP)
    digests = {name: digest(folder / name) for name in files}
    manifest = TurnFSMManifest.model_validate({"files": digests, "state": specs, "architecture": model.architecture})
    manifest.write(folder)
    return manifest


def load_model(folder: Path) -> TurnFSM:
    with torch.device("meta"):
        model = TurnFSM(read_as(TurnFSMManifest, folder).architecture)
    model.load_state_dict(dequantise(load_file(folder / WEIGHTS)), assign=True)
    return model.eval()
