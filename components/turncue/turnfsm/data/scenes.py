"""Training scenes: events in a row on one line, as a live stream would hear them.

A new kind of event is a line in `EVENT_KINDS` (scene_config.py). A new augmentation of one event is a method of `Clip`
(augmentations.py), and one of a whole scene goes in `on_the_line` (corpus/line.py).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from turncue.core.clock import SAMPLE_RATE, STEP_SAMPLES, Samples
from turncue.corpus.line import on_the_line
from turncue.corpus.pools import Surroundings, talk_pools
from turncue.corpus.schema import Label, Row
from turncue.turnfsm.data.augmentations import Clip
from turncue.turnfsm.data.scene_config import EventKind, SceneConfig
from turncue.turnfsm.data.timeline import Turn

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
