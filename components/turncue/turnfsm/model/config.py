"""A recipe's settings for the TurnFSM model. Reading them needs no torch."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from turncue.core.config import Config
from turncue.turnfsm.model.architecture import StateReading


class EncoderConfig(Config):
    """Sizes that are left out are the teacher's."""

    kind: Literal["whisper", "conformer"] = "whisper"
    teacher: str = Field("openai/whisper-tiny", description="A Whisper model with 80 mel bands, by name or folder.")
    layers: PositiveInt | None = None
    width: PositiveInt | None = None
    heads: PositiveInt | None = None
    feed_forward: PositiveInt | None = None
    window_steps: PositiveInt = 16
    readouts: PositiveInt = 2

    @model_validator(mode="after")
    def _whisper_keeps_its_sizes(self) -> Self:
        if self.kind == "whisper" and (self.width or self.heads or self.feed_forward):
            raise ValueError("a whisper encoder has its teacher's width, heads and feed_forward")
        return self


class BackboneConfig(Config):
    name: str = Field("HuggingFaceTB/SmolLM2-135M-Instruct", description="A causal LM, by name or folder.")
    layers: PositiveInt | None = Field(None, description="Keep only the first layers.")
    feed_forward: PositiveInt | None = Field(None, description="Keep only the strongest units of each MLP.")


class ModelConfig(Config):
    encoder: EncoderConfig = EncoderConfig()
    adapter_width: PositiveInt = 384
    backbone: BackboneConfig = BackboneConfig()
    window_steps: PositiveInt = 80
    states: StateReading = Field("probes", description="The other two are the paper's ablations.")
