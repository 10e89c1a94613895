"""The thresholds that turn probabilities into decisions."""

from typing import Annotated, Literal

from pydantic import Field

from turncue.config import Config
from turncue.streaming.barge_in import BargeInConfig

Eagerness = Literal["low", "medium", "high"]
Probability = Annotated[float, Field(ge=0, le=1)]


class Policy(Config):
    speech: Probability = 0.5
    ending: Probability = 0.4
    end: Probability = 0.6
    accept: Probability = Field(0.3, description="Low until calibrated, since ignoring a real user is worst.")
    interrupt: Probability = 0.5
    min_silence_s: float = Field(0.16, ge=0, description="Quiet needed before a turn may end.")
    timeout_s: float = Field(2.5, gt=0, description="Quiet after which it ends whatever was said.")
    max_turn_s: float = Field(120, gt=0)
    insist_s: float = Field(2.4, gt=0, description="Talking this long over the agent stops it, whatever the words.")
    backchannel_wait_s: float = Field(0.56, ge=0, description="If the agent stops within this, it was an answer.")
    barge_in: BargeInConfig = BargeInConfig()


def default_policies() -> dict[Eagerness, Policy]:
    return {"low": Policy(end=0.8, timeout_s=3), "medium": Policy(), "high": Policy(end=0.4, timeout_s=2)}
