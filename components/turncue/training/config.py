"""A recipe's settings for the model and its training. Reading them needs no torch."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from turncue.config import Config
from turncue.device import DeviceName, Precision
from turncue.model.architecture import StateReading


class ComputeConfig(Config):
    device: DeviceName = "auto"
    workers: PositiveInt = 1
    threads: PositiveInt | None = Field(None, description="Per worker. By default the workers share the cores.")
    zero_stage: Literal[0, 1, 2, 3] = 0
    precision: Precision = "auto"
    offload: Literal["none", "optimizer", "all"] = "none"
    max_failures: int = Field(2, ge=0, description="Restarts from the last checkpoint before a run gives up.")

    @model_validator(mode="after")
    def _offload_needs_zero(self) -> Self:
        needed = {"none": 0, "optimizer": 1, "all": 3}[self.offload]
        if self.zero_stage < needed:
            raise ValueError(f"offload {self.offload} needs a zero_stage of at least {needed}")
        return self


class Schedule(Config):
    epochs: float = Field(1, gt=0)
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt = Field(8, description="Over all workers.")
    micro_batch_size: PositiveInt | None = Field(None, description="Per worker and pass; by default its whole share.")
    learning_rate: float = Field(5e-4, gt=0)
    warmup_share: float = Field(0.05, ge=0, le=1)
    weight_decay: float = Field(0.01, ge=0)
    checkpoint_steps: PositiveInt = 200
    dev_examples: PositiveInt = 64
    patience: PositiveInt | None = Field(None, description="Stop after this many checkpoints with no new best on dev.")

    def micro_batch(self, workers: int) -> int:
        size = self.micro_batch_size or max(1, self.batch_size // workers)
        if self.batch_size % (size * workers):
            raise ValueError(f"batch_size {self.batch_size} is not a multiple of {workers} workers x {size} per pass")
        return size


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


class _TaughtSchedule(Schedule):
    teacher_weight: float = Field(0.35, ge=0, le=1, description="The label teacher's share of a target that it has.")


class DistilConfig(_TaughtSchedule):
    cue_weight: float = Field(0.05, ge=0, description="Of the side task of predicting states from single steps.")
    crop_steps: int = Field(80, ge=1, le=375, description="Whisper hears at most 30 s.")


class AlignConfig(Schedule):
    languages: list[str] = Field([], description="Align only on these; by default on every row with text.")


class StateConfig(_TaughtSchedule):
    feature_dropout: float = Field(0.1, ge=0, lt=1)
    max_scene_steps: PositiveInt = Field(600, description="Longer scenes are trained on in pieces.")
    pause_weights: dict[str, NonNegativeFloat] = Field({}, description="How much each source teaches about ends.")
    tasks: Literal["both", "completeness", "rejection"] = Field("both", description="The other gets a fixed answer.")
    single_path: bool = Field(False, description="Ask about ends and validity only along the labelled path.")
