"""A recipe's settings for any training. Reading them needs no torch."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from turncue.core.config import Config
from turncue.core.device import DeviceName, Precision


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
