"""The thresholds that turn probabilities into decisions."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from turncue.core.config import Config

Eagerness = Literal["low", "medium", "high"]
Expect = Literal["yes_no", "digits", "spelling", "address", "open"]
Probability = Annotated[float, Field(ge=0, le=1)]


class BargeInConfig(Config):
    """Bundles of format 1 hold none of these and rely on the defaults, so a model is retuned in its bundle only."""

    usual_level_db: float = Field(-23, description="Stands for the user's level until they have had a turn.")
    faint_below_db: float = Field(8, description="Talk this far below the user's level is faint.")
    faint_trust: float = Field(0.65, description="Scales `p_interrupt` for faint talk.")
    faint_not_addressed: float = Field(0.15, description="Faint talk is the user's if `p_not_addressed` stays below.")
    far_field: float = Field(0.5, gt=0, description="Above this `p_not_addressed`, a step is others' talk or echo.")
    smoothing: float = Field(0.1, gt=0, le=1, description="The newest step's share in a running mean.")
    accept: Probability = Field(0, description="Raises `accept` for talk over the agent that has not stopped it.")
    mean_accept: Probability = Field(0, description="To stop it by ending, that talk needs this mean `p_accept`.")
    echo_tail_s: float = Field(0.56, ge=0, description="How long the agent's echo may outlast its playback.")


class SleepConfig(Config):
    """When the network may sleep through silence. Each setting errs towards waking."""

    margin_db: float = Field(4, gt=0, description="A step this far above the noise floor wakes it.")
    floor_steps: PositiveInt = Field(64, description="The noise floor is the quietest of this many steps.")
    steps_before: NonNegativeInt = Field(3, description="On waking, it first hears this many that it missed.")
    steps_after: NonNegativeInt = Field(3, description="It stays awake for this many after a sound.")
    end: Probability = Field(0.8, description="After speech, it stays awake until `p_end` reaches this.")
    min_pause_s: float = Field(0.72, ge=0, description="But for at least this long,")
    max_pause_s: float = Field(3.04, ge=0, description="and at most this long, unless a turn is still open.")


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

    def with_settings(self, settings: Mapping[str, Any]) -> "Policy":
        """Whatever they do not name stays, inside `barge_in` too."""
        barge_in = self.barge_in.model_dump() | settings.get("barge_in", {})
        return Policy.model_validate({**self.model_dump(), **settings, "barge_in": barge_in})


class AnswerPolicy(Config):
    """When a turn ends while one kind of answer is expected. What it leaves out is as the eagerness has it."""

    end: Probability | None = None
    min_silence_s: float | None = Field(None, ge=0)
    timeout_s: float | None = Field(None, gt=0)
    pause_factor: float = Field(0, ge=0, description="Quiet must also last this many times the turn's longest pause.")
    brief_s: float = Field(0, ge=0, description="A turn that is no longer than this, and is not noise,")
    brief_silence_s: float = Field(0, ge=0, description="ends after this much quiet, whatever `p_end` is.")

    def over(self, policy: Policy) -> Policy:
        own = {"end": self.end, "min_silence_s": self.min_silence_s, "timeout_s": self.timeout_s}
        return policy.model_copy(update={name: value for name, value in own.items() if value is not None})


def default_answers() -> dict[Expect, AnswerPolicy]:
    """For a bundle that has none. Those of format 1 rely on these, so a model is retuned in its bundle only."""
    dictated = AnswerPolicy(end=0.2, min_silence_s=0.8, timeout_s=2, pause_factor=1.5, brief_s=4, brief_silence_s=2)
    return {
        "yes_no": AnswerPolicy(brief_s=0.8, brief_silence_s=0.16),
        "digits": dictated,
        "spelling": dictated,
        "address": dictated,
        "open": AnswerPolicy(end=0.6, min_silence_s=0.96, timeout_s=3, pause_factor=1.25),
    }


def default_policies() -> dict[Eagerness, Policy]:
    return {"low": Policy(end=0.8, timeout_s=3), "medium": Policy(), "high": Policy(end=0.4, timeout_s=2)}
