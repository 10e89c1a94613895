from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from turncue.core.config import Config

Share = Annotated[float, Field(gt=0, lt=1)]
REFERENCE_SET = Path(__file__).parent / "reference_set.parquet"
_SHADOWED_AT_ONCE, _SHADOWED_WHEN_BUSY = 25, 0.2


def most_shadowed(open_calls: float) -> float:
    """Of a replica's. A shadow doubles a call's cost, which only a quiet replica can afford for all of them."""
    return max(_SHADOWED_AT_ONCE, _SHADOWED_WHEN_BUSY * open_calls)


class Margin(NamedTuple):
    """How much worse than the champion is too much: this share of the champion's figure, plus this amount."""

    relative: NonNegativeFloat
    absolute: NonNegativeFloat

    def at(self, champion: float) -> float:
        return self.relative * champion + self.absolute


class Margins(Config):
    """One for each proxy metric of a live call."""

    cutoffs: Margin = Margin(0.15, 0.005)
    wait_s: Margin = Margin(0.1, 0.05)
    timeouts: Margin = Margin(0.25, 0.02)
    rejections: Margin = Margin(0.25, 0.02)
    unanswered: Margin = Margin(0.25, 0.02)
    false_interrupts: Margin = Margin(0.05, 0.0022)  # narrow, as most of the champion's figure is real brief requests
    missed_interrupts: Margin = Margin(0.25, 0.01)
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


class Comparison(Config):
    """What the offline gate found. A challenger may go on only with no failure and no shortage."""

    failures: list[str]
    shortages: list[str] = Field([], description="What the test set needs more of.")
    verdict: str | None = None
    more_turns: int | None = Field(None, description="About how many would settle a verdict that is open.")
    tie: str | None = Field(None, description="Or why more would not.")
    clips: int = 0
    worse_by: dict[str, Any] = Field({"all": {}}, description="Paired differences by slice, where above 0 is worse.")
    reference: dict[str, Any] = Field({}, description="The same for the reference set, if it came to that.")
    gate_set: dict[str, Any] = Field({}, description="And for the turns that people checked.")


class CanaryConfig(Config):
    tolerances: Tolerances = Tolerances()
    min_pauses: NonNegativeInt = Field(50, description="Inside the test set's turns. Fewer promote nothing.")
    min_turns: NonNegativeInt = Field(50, description="Finished ones, in the test set.")
    reference: list[str] = Field(["bundled"], description="Fixed test data, here or in S3, that no run may train on.")
    shadow: float = Field(1, gt=0, le=1, description="The share of calls that the challenger first hears in silence.")
    steps: list[Share] = Field([0.25, 0.5], min_length=1, max_length=10, description="Then it gets them all.")
    step_calls: int = Field(25, ge=10, description="Each model must finish this many calls in each step.")
    step_minutes: NonNegativeFloat = 5
    max_hours: float = Field(72, gt=0, description="A challenger that is unproven by then is rolled back.")
    risk: Share = Field(0.05, description="Of promoting a challenger that is worse by a margin.")
    margins: Margins = Margins()
    max_test_rows: PositiveInt = 2000

    @field_validator("reference", mode="before")
    @classmethod
    def _listed(cls, places: Any) -> Any:
        places = [places] if isinstance(places, str) else places
        return list(map(str, places)) if isinstance(places, list) else places

    @property
    def reference_places(self) -> list[str]:
        return [str(REFERENCE_SET) if place == "bundled" else place for place in self.reference]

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
