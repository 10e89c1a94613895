"""The streaming step as an ONNX graph that reads its weights from the bundle's safetensors file."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxscript import rewriter
from torch import Tensor, nn

from turncue.bundle import StateSpec
from turncue.core.clock import STEP_SAMPLES
from turncue.core.states import QUESTIONS

_SMALLEST_SHARED_BYTES = 4096


class _Step(nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, audio: Tensor, probes: Tensor, position: Tensor, state: list[Tensor]) -> tuple[Tensor, ...]:
        probabilities, new = self.model.step(audio, probes, position, dict(zip(self.names, state, strict=True)))
        return probabilities, *(new[name] for name in self.names)


def export_step(model: nn.Module, specs: list[StateSpec], weights_file: Path, path: Path) -> None:
    """One 80 ms step for any number of streams. `weights_file` must already hold `model`'s state dict."""
    names, batch = [spec.name for spec in specs], 5
    example = (
        torch.zeros(batch, STEP_SAMPLES),
        torch.zeros(batch, 1, len(QUESTIONS), dtype=torch.long),
        torch.zeros(batch, dtype=torch.long),
        [torch.zeros(batch, *spec.shape) for spec in specs],
    )
    streams = {0: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _Step(model, names).eval(),
            example,
            input_names=["audio", "probes", "position", *names],
            output_names=["probabilities", *(f"new.{name}" for name in names)],
            dynamic_shapes=(streams, streams, streams, [streams] * len(specs)),
            opset_version=20,
            verbose=False,
        )
    assert program is not None
    # Written this way, an LM's RMS norm is one operation to ONNX Runtime, and not seven.
    division = rewriter.pattern.RewriteRule(lambda op, x, y: op.Mul(x, op.Reciprocal(y)), lambda op, x, y: op.Div(x, y))
    rewriter.rewrite(program.model, [division])
    graph = program.model_proto
    _forget_origins(graph.graph)
    _share_weights(graph.graph, weights_file)
    path.write_bytes(graph.SerializeToString())


def _forget_origins(graph: onnx.GraphProto) -> None:
    """The exporter notes a stack trace, with this machine's paths, on everything."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]


def _share_weights(graph: onnx.GraphProto, weights_file: Path) -> None:
    """Point each large tensor at its bytes in the safetensors file, so that a bundle holds its weights once."""
    data = weights_file.read_bytes()
    body = 8 + int.from_bytes(data[:8], "little")
    index = json.loads(data[8:body])
    for tensor in graph.initializer:
        entry = index.get(tensor.name.removeprefix("model."))
        if entry is None or len(tensor.raw_data) < _SMALLEST_SHARED_BYTES:
            continue
        start, end = (body + offset for offset in entry["data_offsets"])
        if data[start:end] == tensor.raw_data:
            onnx.external_data_helper.set_external_data(tensor, weights_file.name, start, end - start)
            tensor.ClearField("raw_data")
