"""Whether speech over the agent should stop it. These are pure functions, and a bundle stores their settings."""

import math
from typing import NamedTuple

from turncue.bundle.policy import BargeInConfig
from turncue.core.clock import STEP_S
from turncue.streaming.events import FrameProbabilities


class Talker(NamedTuple):
    """What one turn has shown of who is talking."""

    power: float = 0.0  # this and the next are running means over its speech
    not_addressed: float = 0.0
    barge_in_s: float = 0.0  # how long it has talked over the agent, sounding like the user
    echo_until: float = -math.inf  # until then, it may be the last of the agent's own voice
    speech_steps: int = 0
    mean_accept: float = 0.0  # over all of them


def power_of(level_db: float) -> float:
    return 10 ** (level_db / 10)


def after_speech(config: BargeInConfig, talker: Talker, step: FrameProbabilities) -> Talker:
    share = config.smoothing if talker.power else 1
    return Talker(
        power=talker.power + share * (power_of(step.loudness) - talker.power),
        not_addressed=talker.not_addressed + config.smoothing * (step.p_not_addressed - talker.not_addressed),
        barge_in_s=talker.barge_in_s,
        echo_until=talker.echo_until if is_far_field(config, step) else -math.inf,
        speech_steps=talker.speech_steps + 1,
        mean_accept=talker.mean_accept + (step.p_accept - talker.mean_accept) / (talker.speech_steps + 1),
    )


def is_far_field(config: BargeInConfig, step: FrameProbabilities) -> bool:
    return step.p_not_addressed > config.far_field


def after_overlap(
    config: BargeInConfig, talker: Talker, step: FrameProbabilities, *, time: float, speaking: bool, user_power: float
) -> tuple[Talker, float]:
    """Takes in one step during playback. Also returns the probability that it asks for the floor, once weighed."""
    is_faint = talker.power < user_power * power_of(-config.faint_below_db)
    if is_faint and talker.not_addressed >= config.faint_not_addressed:
        talker = talker._replace(barge_in_s=max(0, talker.barge_in_s - STEP_S))
    elif speaking:
        talker = talker._replace(barge_in_s=talker.barge_in_s + STEP_S)
    if is_far_field(config, step):
        talker = talker._replace(echo_until=time + config.echo_tail_s)
    trust = config.faint_trust * (1 - talker.not_addressed / config.far_field) if is_faint else 1
    return talker, step.p_interrupt * (1 - step.p_not_addressed) * trust
