from typing import Annotated, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from turncue.config import Config

Share = Annotated[float, Field(gt=0, lt=1)]


class Margin(NamedTuple):
    """How much worse than the champion is too much: this share of the champion's figure, plus this amount."""

    relative: NonNegativeFloat
    absolute: NonNegativeFloat


class Margins(Config):
    """One for each sign of a live call."""

    cutoffs: Margin = Margin(0.15, 0.005)
    wait_s: Margin = Margin(0.1, 0.05)
    timeouts: Margin = Margin(0.25, 0.02)
    rejections: Margin = Margin(0.25, 0.02)
    unanswered: Margin = Margin(0.25, 0.03)
    step_s: Margin = Margin(0.5, 0.005)


class Tolerances(Config):
    """How much worse than the champion each figure may be on the test set."""

    cutoffs: NonNegativeFloat = 0.03
    cutoffs_at_300ms: NonNegativeFloat = 0.03
    mean_wait_s: NonNegativeFloat = 0.1
    turns_ended: NonNegativeFloat = 0.01
    noise_accepted: NonNegativeFloat = 0.05
    missed_interrupts: NonNegativeFloat = 0.05
    false_interrupts: NonNegativeFloat = 0.05


class CanaryConfig(Config):
    tolerances: Tolerances = Tolerances()
    shadow: float = Field(0.2, gt=0, le=1, description="The share of calls that the challenger first hears in silence.")
    steps: list[Share] = Field([0.05, 0.25, 0.5], min_length=1, max_length=10, description="Then it gets them all.")
    step_calls: int = Field(50, ge=10, description="Each model must finish this many calls in each step.")
    step_minutes: NonNegativeFloat = 5
    max_hours: float = Field(20, gt=0, description="A challenger that is unproven by then is rolled back.")
    risk: Share = Field(0.05, description="Of promoting a challenger that is worse by a margin.")
    margins: Margins = Margins()
    max_test_rows: PositiveInt = 2000

    @field_validator("steps")
    @classmethod
    def _rise(cls, steps: list[float]) -> list[float]:
        if steps != sorted(steps):
            raise ValueError("must rise")
        return steps

    @property
    def shares(self) -> list[float]:
        """By step. Step 0 is the shadow."""
        return [self.shadow, *self.steps]
