"""Scenes in which the agent is speaking, and all that might be heard over it comes in quick succession.

Ordinary scenes are mostly the middles of long turns. What stops the agent is decided in the first second of each
sound, so these keep little else.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from turncue.audio import effects
from turncue.clock import SAMPLE_RATE, STEP_SAMPLES, Samples, Span, to_samples
from turncue.corpus.schema import Label, Row
from turncue.training.scene_config import SceneConfig
from turncue.training.scenes import Surroundings, fragment_of, in_another_voice, on_the_line, sound_from
from turncue.training.timeline import Turn

T = TypeVar("T")
_BRIEF_S = 0.9
_KINDS = {"feedback": 20, "brief": 15, "late": 6, "request": 24, "word": 5, "afar": 28, "sound": 10}
_ECHO_SHARE = 0.2
_MARGIN_S, _RING_S = 0.1, 0.3


def kind_of(label: Label, spans: Sequence[Span], intent_time: float | None) -> str | None:
    """What a row would be over the agent, if anything."""
    if not spans or label is Label.NOT_ADDRESSED:
        return None
    if label is Label.BACKCHANNEL:
        return "feedback"
    if spans[-1][1] - spans[0][0] < _BRIEF_S:
        return "brief" if label.is_finished_turn else None
    return "late" if intent_time else "request"


@dataclass(frozen=True)
class Talk:
    feedback: Sequence[Row]
    brief: Sequence[Row]
    late: Sequence[Row]
    request: Sequence[Row]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Talk":
        kinds = [kind_of(Label(str(row.label)), row.spans, row.intent_time) for row in rows]
        return cls(
            *([row for row, kind in zip(rows, kinds, strict=True) if kind == name] for name in cls.__match_args__)
        )

    def any_voice(self, rng: Generator) -> Row:
        """If only requests were heard from afar, the voices that give feedback would always count as near."""
        pools = [pool for pool in (self.request, self.request, self.late, self.brief, self.feedback) if pool]
        return _one_of(_one_of(pools, rng), rng)


def _one_of(items: Sequence[T], rng: Generator) -> T:
    return items[int(rng.integers(len(items)))]


def compose_overlaps(
    talk: Talk, surroundings: Surroundings, config: SceneConfig, seconds: float, rng: Generator
) -> Iterator[tuple[Samples, list[Turn]]]:
    pools = {"word": talk.request, "afar": talk.request, "sound": surroundings.noises} | vars(talk)
    kinds = [kind for kind in _KINDS if pools[kind]]
    shares = np.array([_KINDS[kind] for kind in kinds])
    while seconds > 0 and kinds:
        parts, turns, elapsed_s = [], list[Turn](), 0.0
        while elapsed_s < config.length_s:
            kind = rng.choice(kinds, p=shares / shares.sum())
            draw = {"sound": surroundings.noise, "afar": talk.any_voice}.get(kind)
            row = draw(rng) if draw else _one_of(pools[kind], rng)
            samples, turn = _heard(kind, row, surroundings, config, rng)
            lead_s = rng.uniform(0, 0.4) + (rng.uniform(0, 5) if rng.random() < (0.05 if turns else 0.4) else 0)
            samples, turn = np.pad(samples, (to_samples(lead_s), to_samples(rng.uniform(0.3, 0.9)))), turn.later(lead_s)
            if kind not in ("afar", "sound") and talk.request and rng.random() < _ECHO_SHARE:
                # The user begins while the agent's voice is coming back.
                echo, echo_turn = _heard("afar", talk.any_voice(rng), surroundings, config, rng)
                before_s = max(0.3, echo_turn.end - turn.end - rng.uniform(0, 0.3))
                samples, turn = np.pad(samples, (to_samples(before_s), 0)), turn.later(before_s)
                echo = effects.at_level(echo, rng.uniform(-26, -10))[: len(samples)]
                samples[: len(echo)] += echo
                spans = [(a, min(b, turn.start)) for a, b in echo_turn.spans if a < turn.start]
                turns += [replace(echo_turn, spans=spans, teacher=[None] * len(spans)).later(elapsed_s)] * bool(spans)
            parts.append(samples)
            turns.append(turn.later(elapsed_s))
            elapsed_s += len(samples) / SAMPLE_RATE
        scene, seconds = np.concatenate(parts), seconds - elapsed_s
        yield on_the_line(np.pad(scene, (0, -len(scene) % STEP_SAMPLES)), surroundings, config, rng), turns


def _heard(
    kind: str, row: Row, surroundings: Surroundings, config: SceneConfig, rng: Generator
) -> tuple[Samples, Turn]:
    if kind == "sound":
        sound = sound_from(row.samples(), rng)[: to_samples(rng.uniform(0.4, 2.5))]
        return sound, Turn(Label.NOISE, [(0, len(sound) / SAMPLE_RATE)], [None], True)
    row = fragment_of(row, rng) if kind == "word" else row
    samples, spans, speed = in_another_voice(row, config, rng)
    intent_time = row.intent_time and row.intent_time / speed
    first = max(0.0, spans[0][0] - _MARGIN_S)
    length_s = {"request": rng.uniform(1.1, 2), "afar": rng.uniform(0.5, 3) * rng.choice([1, 1, 2])}.get(kind, np.inf)
    last = min(spans[-1][1], intent_time + 1 if intent_time and kind == "late" else spans[0][0] + length_s)
    kept = np.zeros(to_samples(last - first + _MARGIN_S + _RING_S), np.float32)
    effects.fade_in_over(kept, samples[to_samples(first) : to_samples(last + _MARGIN_S)], 0.02, _MARGIN_S)
    if kind == "afar":
        kept = effects.loudspeaker(rng, kept) if rng.random() < 0.4 else kept
        # From as loud as the user downwards, so that its level alone does not tell.
        kept = effects.far_field(rng, kept, surroundings.room(rng), np.exp(rng.uniform(0, np.log(5))))
        kept *= np.float32(10 ** (rng.uniform(-16, 2) / 20))
    else:
        kept *= np.float32(10 ** (rng.uniform(-6, 2) / 20))
    spans = [(start - first, min(end, last) - first) for start, end in spans if start < last]
    label = Label.COMPLETE if kind == "request" else Label(str(row.label))
    intent_time = intent_time and intent_time - first
    return kept, Turn(label, spans, [None] * len(spans), True, kind == "afar", intent_time, teaches_ends=False)
