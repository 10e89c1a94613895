"""Rows sorted by what they can play in a scene."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.random import Generator

from turncue.audio.effects import synthetic_room
from turncue.core.clock import Samples, Span
from turncue.corpus.schema import Label, Row

Pool = Literal["speech", "backchannel", "brief", "late", "request", "not_addressed", "noise"]
_BRIEF_S = 0.9


def pool_of(label: Label | None, spans: Sequence[Span], intent_time: float | None) -> Pool | None:
    """What a row would be over the agent, if anything."""
    if not spans or label is None:
        return None
    if label is Label.NOT_ADDRESSED:
        return "not_addressed"
    if label is Label.BACKCHANNEL:
        return "backchannel"
    if spans[-1][1] - spans[0][0] < _BRIEF_S:
        return "brief" if label.is_finished_turn else None
    return "late" if intent_time else "request"


def talk_pools(rows: Sequence[Row]) -> dict[str, list[Row]]:
    return {"speech": [row for row in rows if row.spans]} | {
        pool: [row for row in rows if pool_of(row.label, row.spans, row.intent_time) == pool]
        for pool in ("backchannel", "brief", "late", "request", "not_addressed")
    }


@dataclass(frozen=True)
class Surroundings:
    noises: Sequence[Row]
    rooms: Sequence[Row]
    talk: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    recorded_room_share: float = 0.8

    def pool(self, name: Pool) -> Sequence[Row]:
        return self.noises if name == "noise" else self.talk[name]

    def row(self, rng: Generator, *pools: Pool) -> Row:
        """From one of the pools that has any. A longer noise holds more variety, and is drawn more often."""
        filled = [name for name in pools if self.pool(name)]
        rows = self.pool(name := filled[rng.integers(len(filled))])
        if name != "noise":
            return rows[int(rng.integers(len(rows)))]
        seconds = np.array([row.duration for row in rows])
        return rows[rng.choice(len(rows), p=seconds / seconds.sum())]

    def room(self, rng: Generator) -> Samples:
        if self.rooms and rng.random() < self.recorded_room_share:
            return self.rooms[int(rng.integers(len(self.rooms)))].samples()
        return synthetic_room(rng)
