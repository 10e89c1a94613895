"""Training scenes: several turns in a row on one line, as a live stream would hear them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import soxr
from numpy.random import Generator
from pydantic import Field

from turncue.audio import effects
from turncue.clock import SAMPLE_RATE, STEP_SAMPLES, Samples, to_samples
from turncue.config import Config
from turncue.corpus.schema import Label, Row
from turncue.training.retiming import retimed
from turncue.training.timeline import Turn

Share = Annotated[float, Field(ge=0, le=1)]


class SceneConfig(Config):
    copies: int = Field(2, ge=1, description="Differently augmented copies of each training row.")
    length_s: float = Field(14, gt=0, description="A scene takes turns until it is this long.")
    level_db: tuple[float, float] = (-44, -16)
    snr_db: tuple[float, float] = (8, 45)
    speed: tuple[float, float] = (0.87, 1.13)
    noisy_share: Share = 0.85
    room_share: Share = 0.45
    telephone_share: Share = 0.35
    sound_share: Share = Field(0.1, description="Turns followed by a sound that is not speech.")
    distant_share: Share = 0.05
    playback_share: Share = Field(0.25, description="Turns also taught as if the agent were speaking.")


@dataclass(frozen=True)
class Surroundings:
    noises: Sequence[Row]
    rooms: Sequence[Row]

    def room(self, rng: Generator) -> Samples:
        if self.rooms and rng.random() < 0.8:
            return self.rooms[int(rng.integers(len(self.rooms)))].samples()
        return effects.synthetic_room(rng)

    def noise(self, rng: Generator) -> Row:
        return self.noises[int(rng.integers(len(self.noises)))]

    def background(self, rng: Generator, size: int) -> Samples:
        hiss = effects.coloured_noise(rng, size, rng.uniform(0, 2.2))
        if not self.noises or rng.random() < 0.65:
            return hiss
        return effects.at_level(np.resize(self.noise(rng).samples(), size), 0) + np.float32(rng.uniform(0, 0.5)) * hiss


def compose(
    rows: Sequence[Row], surroundings: Surroundings, config: SceneConfig, rng: Generator
) -> Iterator[tuple[Samples, list[Turn]]]:
    """Scenes that use each of `rows` once, in a random order."""
    waiting = [rows[index] for index in rng.permutation(len(rows)) if rows[index].label is not Label.IMPULSE_RESPONSE]
    while waiting:
        parts: list[Samples] = []
        turns: list[Turn] = []
        elapsed_s = 0.0
        while waiting and elapsed_s < config.length_s:
            wants_sound = surroundings.noises and rng.random() < config.sound_share
            row = surroundings.noise(rng) if wants_sound else waiting.pop()
            samples, turn = _placed(row, elapsed_s, surroundings, config, rng)
            parts.append(samples)
            turns.append(turn)
            elapsed_s += len(samples) / SAMPLE_RATE
        scene = np.concatenate(parts)
        yield _on_the_line(np.pad(scene, (0, -len(scene) % STEP_SAMPLES)), surroundings, config, rng), turns


def _placed(
    row: Row, at_s: float, surroundings: Surroundings, config: SceneConfig, rng: Generator
) -> tuple[Samples, Turn]:
    """The row at about unit level, with silence around it."""
    assert row.label is not None
    speed = rng.uniform(*config.speed) if rng.random() < 0.6 else 1.0
    samples = row.samples() if speed == 1 else soxr.resample(row.samples(), SAMPLE_RATE * speed, SAMPLE_RATE, "LQ")
    lead_s = rng.uniform(0, 0.5) + (rng.uniform(0, 7) if rng.random() < 0.05 else 0)
    playback = row.begins_in_playback or rng.random() < (
        0.8 if row.label is Label.BACKCHANNEL else config.playback_share
    )
    if not row.label.is_speech:
        size = min(len(samples), to_samples(rng.uniform(0.5, 5)))
        sound = samples[(start := rng.choice([0, int(rng.integers(len(samples) - size + 1))])) : start + size]
        sound = sound * np.float32(
            10 ** (rng.uniform(-12, 3) / 20) / max(effects.rms(samples), np.abs(samples).max() / 8)
        )
        turn = Turn(row.label, [(at_s + lead_s, at_s + lead_s + size / SAMPLE_RATE)], [None], playback)
        return np.pad(sound, (to_samples(lead_s), to_samples(rng.uniform(0.3, 1)))), turn

    spans = [(start / speed, end / speed) for start, end in row.spans]
    spoken = np.concatenate([samples[to_samples(start) : to_samples(end) + 1] for start, end in spans])
    samples = samples * np.float32(10 ** (rng.uniform(-4, 4) / 20) / effects.rms(spoken))
    teacher = row.teacher or [None] * len(spans)
    trail_s = rng.uniform(*{Label.INCOMPLETE: (1.2, 3), Label.HOLDS: (0.6, 1.2)}.get(row.label, (0.8, 2)))
    # Nobody expects to keep the floor through a long silence after what sounds like an end.
    may_stretch = [(score or 0) < 0.5 and row.intent_time is None for score in teacher]
    samples, moved = retimed(rng, samples, spans, may_stretch, lead_s, trail_s)
    if distant := rng.random() < config.distant_share:
        samples = effects.reverberate(samples, surroundings.room(rng), wet := rng.uniform(1.5, 4))
        samples *= np.float32(10 ** (rng.uniform(-22, -10) / 20) / wet)
    intent_time = row.intent_time and row.intent_time / speed - spans[0][0] + moved[0][0] + at_s
    placed = [(start + at_s, end + at_s) for start, end in moved]
    return samples, Turn(row.label, placed, teacher, playback or distant, distant, intent_time, row.text, row.language)


def _on_the_line(scene: Samples, surroundings: Surroundings, config: SceneConfig, rng: Generator) -> Samples:
    if rng.random() < config.room_share:
        scene = effects.reverberate(scene, surroundings.room(rng), rng.uniform(0.05, 0.7))
    if rng.random() < config.noisy_share:
        scene = scene + surroundings.background(rng, len(scene)) * np.float32(10 ** (-rng.uniform(*config.snr_db) / 20))
    if rng.random() < 0.5:
        scene = effects.colour(rng, scene)
    scene = np.clip(scene * np.float32(10 ** (rng.uniform(*config.level_db) / 20)), -1, 1)
    return effects.telephone(rng, scene) if rng.random() < config.telephone_share else scene
