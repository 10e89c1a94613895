"""Whether speech over the agent should stop it. These are pure functions, and a bundle stores their settings."""

import math
from typing import NamedTuple

from pydantic import Field

from turncue.clock import STEP_S
from turncue.config import Config
from turncue.streaming.events import Beliefs


class BargeInConfig(Config):
    """Bundles of format 1 hold none of these and rely on the defaults, so a model is retuned in its bundle only."""

    usual_level_db: float = Field(-23, description="Stands for the user's level until they have had a turn.")
    faint_below_db: float = Field(8, description="Talk this far below the user's level is faint.")
    faint_trust: float = Field(0.65, description="Scales `p_interrupt` for faint talk.")
    faint_not_addressed: float = Field(0.15, description="Faint talk is the user's if `p_not_addressed` stays below.")
    far_field: float = Field(0.5, gt=0, description="Above this `p_not_addressed`, a step is others' talk or echo.")
    smoothing: float = Field(0.1, gt=0, le=1, description="The newest step's share in a running mean.")
    echo_tail_s: float = Field(0.56, ge=0, description="How long the agent's echo may outlast its playback.")


class Talker(NamedTuple):
    """What one turn has shown of who is talking."""

    power: float = 0.0  # this and the next are running means over its speech
    not_addressed: float = 0.0
    barge_in_s: float = 0.0  # how long it has talked over the agent, sounding like the user
    echo_until: float = -math.inf  # until then, it may be the last of the agent's own voice


def power_of(level_db: float) -> float:
    return 10 ** (level_db / 10)


def after_speech(config: BargeInConfig, talker: Talker, step: Beliefs) -> Talker:
    share = config.smoothing if talker.power else 1
    return Talker(
        power=talker.power + share * (power_of(step.loudness) - talker.power),
        not_addressed=talker.not_addressed + config.smoothing * (step.p_not_addressed - talker.not_addressed),
        barge_in_s=talker.barge_in_s,
        echo_until=talker.echo_until if is_far_field(config, step) else -math.inf,
    )


def is_far_field(config: BargeInConfig, step: Beliefs) -> bool:
    return step.p_not_addressed > config.far_field


def after_overlap(
    config: BargeInConfig, talker: Talker, step: Beliefs, *, time: float, speaking: bool, user_power: float
) -> tuple[Talker, float]:
    """Takes in one step during playback. Also returns how far to believe that it asks for the floor."""
    is_faint = talker.power < user_power * power_of(-config.faint_below_db)
    if is_faint and talker.not_addressed >= config.faint_not_addressed:
        talker = talker._replace(barge_in_s=max(0, talker.barge_in_s - STEP_S))
    elif speaking:
        talker = talker._replace(barge_in_s=talker.barge_in_s + STEP_S)
    if is_far_field(config, step):
        talker = talker._replace(echo_until=time + config.echo_tail_s)
    trust = config.faint_trust * (1 - talker.not_addressed / config.far_field) if is_faint else 1
    return talker, step.p_interrupt * (1 - step.p_not_addressed) * trust
