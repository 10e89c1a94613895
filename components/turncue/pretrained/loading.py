"""Pretrained models from disk, and back."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AutoConfig
from transformers.utils import logging as transformers_logging

from turncue.bundle import MANIFEST, PRETRAINED_WEIGHTS, digest
from turncue.core.errors import TurncueError


@cache
def config_of(name: str) -> Any:
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        return AutoConfig.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise TurncueError(f"{name}: cannot load this model ({str(error).splitlines()[0]})") from None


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
