"""Assembles cases of overlap from labelled rows. Level and length are drawn alike for every kind of case."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice, pairwise

import numpy as np
from numpy.random import Generator

from turncue.audio import effects
from turncue.audio.spans import levels_db
from turncue.core.clock import SAMPLE_RATE, Samples, Span, to_samples
from turncue.corpus.pools import Surroundings, talk_pools
from turncue.corpus.schema import Label, Row
from turncue.evaluation.scenarios import Case

# Under the time for which talking at the user's level stops the agent whatever is said.
_LONGEST_S = 2.1
_EDGE_S, _RING_S, _AFTER_S = 0.08, 0.25, 2.0
_ROWS_PER_KIND = 400
_LONG_PAUSE_S = 0.5
_WETNESS = {"side_talk": (1, 2), "background": (2, 5), "echo": (1, 4)}


def sampled(rows: Iterable[Row]) -> list[Row]:
    """A bounded sample of each label from each source, however many rows there are."""
    kept: dict[object, list[Row]] = {}
    rng, seen = np.random.default_rng(0), dict[object, int]()
    for row in rows:
        own = kept.setdefault(group := (row.source, row.label), [])
        seen[group] = seen.get(group, 0) + 1
        if len(own) < _ROWS_PER_KIND:
            own.append(row)
        elif (place := rng.integers(seen[group])) < _ROWS_PER_KIND:
            own[place] = row
    return [row for own in kept.values() for row in own]


def assemble(rows: Sequence[Row], count: int, seed: int = 0, after_a_turn: float = 0.5) -> Iterator[Case]:
    """`count` cases of each kind that the rows can make. No row is used twice for a kind until all have been."""
    rng, talk = np.random.default_rng(seed), talk_pools(rows)
    noises, rooms = ([row for row in rows if row.label is label] for label in (Label.NOISE, Label.IMPULSE_RESPONSE))
    requests = [row for row in talk["request"] if row.label and row.label.is_finished_turn]
    around = Surroundings([], rooms)

    def drawn(pool: Sequence[Row], size: int) -> list[Row]:
        return list(islice(cycle(pool[index] for index in rng.permutation(len(pool))), size))

    # A third are as brief as a backchannel, and a fifth begin as one does.
    asked = [(row, "brief") for row in drawn(talk["brief"], count // 3)]
    asked += [(row, "late") for row in drawn(talk["late"], count // 5)]
    asked += [(row, "") for row in drawn(requests, count - len(asked))]
    lengths = [min(_LONGEST_S, row.spans[-1][1] - row.spans[0][0]) for row, _ in asked] or [1.0]
    chosen = [("request", row, detail) for row, detail in asked]
    pools = {"backchannel": talk["backchannel"], "noise": noises} | dict.fromkeys(_WETNESS, talk["request"])
    chosen += [(kind, row, "") for kind, pool in pools.items() for row in drawn(pool, count)]
    for number, (kind, row, detail) in enumerate(chosen):
        length_s = _LONGEST_S if kind in ("request", "backchannel") else rng.choice(lengths)
        context = requests[rng.integers(len(requests))] if requests and rng.random() < after_a_turn else None
        samples, playback_s, span = _staged(kind, _excerpt(row, length_s), context, around, rng)
        slices = (_origin(row), detail) if detail else (_origin(row),)
        yield Case(f"{number:05d}", kind, samples, span, playback_from=playback_s, slices=slices, text=row.text)
    # With the agent silent, rows are heard as they are.
    for kind, pool in (("turn", requests), ("pause", [row for row in requests if _long_pauses(row)])):
        for number, row in enumerate(drawn(pool, count)):
            span = (row.spans[-1][1], row.duration) if kind == "turn" else _long_pauses(row)[0]
            yield Case(f"{number:05d}", kind, row.samples(), span, None, slices=(_origin(row),), text=row.text)


def _origin(row: Row) -> str:
    return "synthetic" if row.source.startswith("synthetic") else "real"


def _long_pauses(row: Row) -> list[Span]:
    return [(end, resume) for (_, end), (resume, _) in pairwise(row.spans) if resume - end >= _LONG_PAUSE_S]


def _excerpt(row: Row, length_s: float) -> Samples:
    """From the first word, or around the loudest moment of a noise, at unit level, with an edge on either side."""
    samples, edge = np.pad(row.samples(), to_samples(_EDGE_S)), to_samples(_EDGE_S)
    if row.spans:
        first, size = to_samples(row.spans[0][0]), to_samples(min(length_s, row.spans[-1][1] - row.spans[0][0]))
    else:
        size = to_samples(min(length_s, row.duration))
        first = int(np.clip(np.abs(samples).argmax() - size // 3, 0, len(samples) - size - 2 * edge + 1))
    excerpt = np.zeros(size + 2 * edge + to_samples(_RING_S), np.float32)
    effects.fade_in_over(excerpt, samples[first : first + size + 2 * edge], _EDGE_S / 2, _EDGE_S)
    return excerpt


def _at_loudness(samples: Samples, level_db: float) -> Samples:
    """By its louder moments, so that pauses do not count."""
    levels = levels_db(samples)
    power = np.mean(10 ** (levels[levels > levels.max() - 20] / 10))
    return samples * np.float32(10 ** (level_db / 20) / np.sqrt(power))


def _staged(
    kind: str, event: Samples, context: Row | None, around: Surroundings, rng: Generator
) -> tuple[Samples, float, Span]:
    """The audio, when playback begins, and the span of the event."""
    room, user_db = around.room(rng), rng.uniform(-32, -20)
    near = rng.uniform(0.05, 0.6) if rng.random() < 0.5 else 0
    length_s = len(event) / SAMPLE_RATE - 2 * _EDGE_S - _RING_S
    if kind in _WETNESS:
        event = effects.loudspeaker(rng, event) if kind == "echo" else event
        event = effects.far_field(rng, event, room, rng.uniform(*_WETNESS[kind]))
    else:
        event = effects.reverberate(event, room, near)
    before = np.zeros(to_samples(0.3), np.float32)
    if context:
        said = _at_loudness(effects.reverberate(_excerpt(context, np.inf), room, near), user_db)
        before = np.pad(said, (len(before), to_samples(rng.uniform(0.5, 1))))
    playback_s, wait_s = len(before) / SAMPLE_RATE, rng.uniform(0.5, 3)
    event = np.pad(_at_loudness(event, user_db + rng.uniform(-8, 2)), (to_samples(wait_s), to_samples(_AFTER_S)))
    samples = np.concatenate([before, event])
    noise = effects.coloured_noise(rng, len(samples), rng.uniform(0, 2))
    samples += effects.at_level(noise, user_db - rng.uniform(25, 45))
    samples = np.clip(samples, -1, 1)
    onset = playback_s + wait_s + _EDGE_S
    return effects.telephone(rng, samples) if rng.random() < 0.25 else samples, playback_s, (onset, onset + length_s)
