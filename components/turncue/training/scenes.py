"""Training scenes: events in a row on one line, as a live stream would hear them.

A new kind of event is a line in `EVENT_KINDS` (scene_config.py). A new augmentation of one event is a method of `Clip`
(augmentations.py), and one of a whole scene goes in `on_the_line`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from turncue.audio import effects
from turncue.clock import SAMPLE_RATE, STEP_SAMPLES, Samples
from turncue.corpus.pools import Surroundings, talk_pools
from turncue.corpus.schema import Label, Row
from turncue.training.augmentations import Clip
from turncue.training.scene_config import EventKind, SceneConfig
from turncue.training.timeline import Turn

Events = Iterator[tuple[EventKind, Row]]


def compose(
    rows: Sequence[Row], around: Surroundings, config: SceneConfig, rng: Generator, overlap_s: float | None = None
) -> Iterator[tuple[Samples, list[Turn]]]:
    """Scenes that use each of `rows` once or, given `overlap_s`, that many seconds of overlap scenes."""
    around = replace(around, talk=talk_pools(rows), recorded_room_share=config.recorded_room_share)
    events = _each_row_once(rows, around, config, rng) if overlap_s is None else _by_weight(around, config, rng)
    remaining_s = np.inf if overlap_s is None else overlap_s
    while remaining_s > 0:
        parts, turns, elapsed_s = list[Samples](), list[Turn](), 0.0
        while elapsed_s < config.length_s and (event := next(events, None)):
            clip = Clip(*event, around, config, rng, opens_scene=not parts).augmented()
            parts.append(clip.samples)
            turns += [turn.later(elapsed_s) for turn in (*clip.earlier, clip.turn)]
            elapsed_s += len(clip.samples) / SAMPLE_RATE
        if not parts:
            return
        scene, remaining_s = np.concatenate(parts), remaining_s - elapsed_s
        yield on_the_line(np.pad(scene, (0, -len(scene) % STEP_SAMPLES)), around, config, rng), turns


def _each_row_once(rows: Sequence[Row], around: Surroundings, config: SceneConfig, rng: Generator) -> Events:
    waiting = [rows[index] for index in rng.permutation(len(rows)) if rows[index].label is not Label.IMPULSE_RESPONSE]
    sound = config.events["sound"]
    while waiting:
        if around.pool(sound.rows[0]) and rng.random() < config.sound_share:
            yield sound, around.row(rng, *sound.rows)
        elif waiting[-1].spans and rng.random() < config.fragment_share:
            yield config.events["fragment"], waiting[-1]
        else:
            yield config.events["turn"], waiting.pop()


def _by_weight(around: Surroundings, config: SceneConfig, rng: Generator) -> Events:
    """What stops the agent is decided in the first second of each sound, of which whole turns hold too few."""
    kinds = [kind for kind in config.events.values() if kind.weight and around.pool(kind.rows[0])]
    weights = np.array([kind.weight for kind in kinds])
    while kinds:
        kind = kinds[rng.choice(len(kinds), p=weights / weights.sum())]
        yield kind, around.row(rng, *kind.rows)


def on_the_line(scene: Samples, around: Surroundings, config: SceneConfig, rng: Generator) -> Samples:
    if rng.random() < config.room_share:
        scene = effects.reverberate(scene, around.room(rng), rng.uniform(*config.room_wet))
    if rng.random() < config.noisy_share:
        noise = effects.coloured_noise(rng, len(scene), rng.uniform(*config.hiss_slope))
        if around.noises and rng.random() >= config.hiss_only_share:
            recorded = effects.at_level(np.resize(around.row(rng, "noise").samples(), len(scene)), 0)
            noise = recorded + np.float32(rng.uniform(*config.hiss_under_noise)) * noise
        scene = scene + effects.amplified(noise, -rng.uniform(*config.snr_db))
    if rng.random() < config.colour_share:
        scene = effects.colour(rng, scene)
    scene = np.clip(effects.amplified(scene, rng.uniform(*config.level_db)), -1, 1)
    return effects.telephone(rng, scene) if rng.random() < config.telephone_share else scene
