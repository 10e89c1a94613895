"""The sizes that define a network. Bundles store them, so this module does not need torch."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from turncue.core.config import Config

MEL_BANDS = 80
FRAMES_PER_STEP = 2

StateReading = Literal["probes", "heads", "in_context"]


class EncoderShape(Config):
    kind: Literal["whisper", "conformer"]
    width: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    feed_forward: PositiveInt
    window_steps: PositiveInt = Field(description="How far back each layer attends.")
    readouts: PositiveInt = Field(description="How many evenly spaced layers the output is read from.")
    readout_width: PositiveInt
    convolution_kernel: PositiveInt = 15
    vgg_channels: PositiveInt = 32

    @model_validator(mode="after")
    def _sizes_divide(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        if self.readouts > self.layers:
            raise ValueError(f"{self.readouts} readouts need at least as many layers, not {self.layers}")
        return self

    @property
    def output_width(self) -> int:
        return self.readouts * self.readout_width

    @property
    def reach_steps(self) -> int:
        """Audio further back than this cannot affect a step's output."""
        kernel = self.convolution_kernel if self.kind == "conformer" else 0
        return self.layers * (self.window_steps + kernel) + 2


class Architecture(Config):
    encoder: EncoderShape
    adapter_width: PositiveInt
    backbone: dict[str, Any] = Field(description="The language model's `transformers` configuration.")
    window_steps: PositiveInt = Field(description="How many audio tokens each token of the backbone sees.")
    states: StateReading = "probes"

    @property
    def reach_steps(self) -> int | None:
        """As the encoder's, for the whole network. None if it sees its own past states, which have no such limit."""
        if self.states == "in_context":
            return None
        return self.encoder.reach_steps + int(self.backbone["num_hidden_layers"]) * self.window_steps


def readout_layers(layers: int, readouts: int) -> list[int]:
    """Evenly spaced depths, counted from 1 and ending at the last layer."""
    return [max(1, layers * (index + 1) // readouts) for index in range(readouts)]
