from typing import Any

from pydantic import Field, PositiveInt, field_validator

from turncue.bundle.policy import Eagerness, Policy, Probability
from turncue.core.config import Config


class EvaluationConfig(Config):
    wait_budgets_s: dict[Eagerness, float] = Field(
        {"low": 0.9, "medium": 0.67, "high": 0.45},
        description="The mean wait that each eagerness may take on dev data.",
    )
    thresholds: dict[str, Any] = Field({}, description="Those of every eagerness that are set, and not calibrated.")
    max_dev_rows: PositiveInt = 1000
    max_test_rows: PositiveInt = 5000
    report_clips: int = Field(0, ge=0, le=200, description="Mistakes whose audio and words go into the HTML report.")
    smart_turn: bool = Field(False, description="Also run Silero with Smart Turn, as a second baseline.")

    @field_validator("thresholds")
    @classmethod
    def _of_a_policy(cls, thresholds: dict[str, Any]) -> dict[str, Any]:
        return Policy.model_validate(thresholds).model_dump(exclude_unset=True)


class GateConfig(Config):
    """What a model must reach on the test split to become champion."""

    min_turns_ended: Probability = 0.95
    max_mean_wait_s: float = Field(1.5, gt=0)
    max_noise_accepted: Probability = 0.25
    beat_silence_timer: bool = Field(True, description="In false cut-offs at 300 ms.")
    max_regression: Probability = Field(0.05, description="More false cut-offs at 300 ms than the starting model.")
