"""A network into a bundle, and back."""

import logging
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors.torch import load_file, save_file

from turncue.bundle import MANIFEST, PRETRAINED_WEIGHTS, STEP, WEIGHTS, Manifest, digest, read_as
from turncue.errors import TurncueError
from turncue.model.quantisation import dequantise, quantised
from turncue.model.turnfsm import TurnFSM


def save_bundle(
    model: TurnFSM, folder: Path, weights: Literal["int8", "float32", "bfloat16"], typical_audio: torch.Tensor
) -> Manifest:
    """`typical_audio` (clips, samples) sets the scales of `int8`. `bfloat16`, for accelerators, has no ONNX step."""
    folder.mkdir(parents=True, exist_ok=True)
    specs, stored = model.state_specs(), quantised(model, typical_audio) if weights == "int8" else model
    tensors = {name: tensor.contiguous() for name, tensor in stored.state_dict().items()}
    if weights == "bfloat16":
        tensors = {name: tensor.to(torch.bfloat16) for name, tensor in tensors.items()}
    save_file(tensors, folder / WEIGHTS)
    (folder / WEIGHTS).chmod(folder.stat().st_mode & 0o666)  # safetensors makes its files private
    files = [WEIGHTS]
    if weights != "bfloat16":
        from turncue.model.export import export_step

        export_step(stored, specs, folder / WEIGHTS, folder / STEP)
        files.append(STEP)
    digests = {name: digest(folder / name) for name in files}
    manifest = Manifest.model_validate({"files": digests, "state": specs, "architecture": model.architecture})
    manifest.write(folder)
    return manifest


def load_model(folder: Path) -> TurnFSM:
    with torch.device("meta"):
        model = TurnFSM(read_as(Manifest, folder).architecture)
    model.load_state_dict(dequantise(load_file(folder / WEIGHTS)), assign=True)
    return model.eval()


def load_trained(module: torch.nn.Module, file: Path, prefix: str, assign: bool = False) -> None:
    """What a stage trained. With `assign` the weights keep their precision, and any tied to them come loose."""
    weights = {name.removeprefix(prefix): w for name, w in load_file(file).items() if name.startswith(prefix)}
    if unknown := module.load_state_dict(weights, strict=False, assign=assign).unexpected_keys:
        raise TurncueError(f"{file} does not fit this model: it holds {unknown[0]}")


def save_pretrained(folder: Path, *parts: Any) -> dict[str, str]:
    """A `transformers` model and its tokenizer or processor. Returns the digest of each file."""
    # Saving imports DeepSpeed, whose logger would write among a command's results on standard output.
    logging.getLogger("DeepSpeed").disabled = True
    for part in parts:
        part.save_pretrained(folder)
    (folder / PRETRAINED_WEIGHTS).chmod(folder.stat().st_mode & 0o666)
    return {file.name: digest(file) for file in sorted(folder.iterdir()) if file.is_file() and file.name != MANIFEST}
