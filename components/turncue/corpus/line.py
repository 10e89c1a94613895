"""What a room, a microphone and a telephone line do to a whole recording in training."""

from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat

from turncue.audio import effects
from turncue.core.clock import Samples
from turncue.core.config import Config
from turncue.corpus.pools import Surroundings

_BABBLERS, _BABBLE_WET = (4, 9), (0.3, 3)

ASCENDING = AfterValidator(lambda ends: tuple(sorted(ends)))
Share = Annotated[float, Field(ge=0, le=1)]
Decibels = Annotated[tuple[float, float], ASCENDING]
Range = Annotated[tuple[NonNegativeFloat, NonNegativeFloat], ASCENDING]
PositiveRange = Annotated[tuple[PositiveFloat, PositiveFloat], ASCENDING]


class LineConfig(Config):
    room_share: Share = 0.45
    room_wet: Range = (0.05, 0.7)
    recorded_room_share: Share = 0.8
    noisy_share: Share = 0.85
    snr_db: Decibels = (8, 45)
    hiss_slope: Range = (0, 2.2)
    hiss_only_share: Share = 0.65
    hiss_under_noise: Range = (0, 0.5)
    babble_share: Share = Field(0.08, description="Scenes in a room where several others talk.")
    babble_snr_db: Decibels = (8, 28)
    colour_share: Share = Field(0.5, description="Scenes, and sounds, that are heard through another microphone.")
    level_db: Decibels = (-44, -16)
    telephone_share: Share = 0.35


def _babble(size: int, around: Surroundings, rng: Generator) -> Samples:
    voices = (effects.at_level(around.row(rng, "request").samples(), 0) for _ in range(rng.integers(*_BABBLERS)))
    talk = np.sum([effects.looped(rng, voice, size) for voice in voices], axis=0)
    return effects.reverberate(talk, around.room(rng), rng.uniform(*_BABBLE_WET))


def on_the_line(scene: Samples, around: Surroundings, config: LineConfig, rng: Generator) -> Samples:
    if rng.random() < config.room_share:
        scene = effects.reverberate(scene, around.room(rng), rng.uniform(*config.room_wet))
    if rng.random() < config.noisy_share:
        noise = effects.coloured_noise(rng, len(scene), rng.uniform(*config.hiss_slope))
        if around.noises and rng.random() >= config.hiss_only_share:
            recorded = effects.at_level(np.resize(around.row(rng, "noise").samples(), len(scene)), 0)
            noise = recorded + np.float32(rng.uniform(*config.hiss_under_noise)) * noise
        scene = scene + effects.amplified(noise, -rng.uniform(*config.snr_db))
    if around.talk.get("request") and rng.random() < config.babble_share:
        scene = scene + effects.at_level(_babble(len(scene), around, rng), -rng.uniform(*config.babble_snr_db))
    if rng.random() < config.colour_share:
        scene = effects.colour(rng, scene)
    scene = np.clip(effects.amplified(scene, rng.uniform(*config.level_db)), -1, 1)
    return effects.telephone(rng, scene) if rng.random() < config.telephone_share else scene
