"""A call's timeline as turn-taking events. Times are whole ticks of 0.1 ms, and intervals are [start, end)."""

import string
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from itertools import pairwise
from typing import NamedTuple

TICKS_PER_S = 10_000
_SAME_UNIT, _BRIEF, _SLIGHT_OVERLAP = 320, 10_000, 500
_BACKCHANNELS = (
    "ah huh huhuh hum isee mhm mm mmhmm no oh ohokay ohreally ohuhhuh ohyeah ok okay really right sure uh uhhuh um "
    "umhum wellyeah yea yeah yep yes"
)
_BACKCHANNEL_WORDS = frozenset(_BACKCHANNELS.split())
_ONLY_LETTERS = str.maketrans("", "", string.punctuation + string.whitespace)


def is_backchannel(text: str) -> bool:
    return text.lower().translate(_ONLY_LETTERS) in _BACKCHANNEL_WORDS


class Party(IntEnum):
    USER = 0
    AGENT = 1


class Happening(StrEnum):
    TURN_CHANGE = "T"
    CONTINUATION = "C"
    GAP = "G"
    PAUSE = "P"
    BACKCHANNEL = "BC"
    BUTTING_IN = "BI"
    FLOOR_TAKING = "FTI"


class Chunk(NamedTuple):
    start: int
    end: int
    text: str | None  # None for silence


@dataclass(slots=True)
class _Unit:
    """An inter-pausal unit."""

    start: int
    end: int
    text: str

    @property
    def is_backchannel(self) -> bool:
        return self.end - self.start < _BRIEF and is_backchannel(self.text)


@dataclass(slots=True)
class Segment:
    start: int
    end: int
    happening: Happening
    initiator: Party
    chunks: tuple[list[Chunk], list[Chunk]] = field(default_factory=lambda: ([], []))  # by party

    def __str__(self) -> str:
        times = f"{self.start / TICKS_PER_S:.2f}-{self.end / TICKS_PER_S:.2f}"
        return f"{self.happening} {self.initiator.name.lower()} {times}"


def ticks(seconds: float) -> int:
    return round(seconds * TICKS_PER_S)


def _units(chunks: Sequence[Chunk]) -> list[_Unit]:
    units: list[_Unit] = []
    for start, end, text in chunks:
        if text is None:
            continue
        if units and start - units[-1].end < _SAME_UNIT:
            units[-1].end = max(units[-1].end, end)
            units[-1].text += text
        else:
            units.append(_Unit(start, end, text))
    return units


def segments_of(user: Sequence[Chunk], agent: Sequence[Chunk]) -> list[Segment]:
    """Each side's chunks are in the order of their starts, and none is empty."""
    units = [_units(user), _units(agent)]
    edges = sorted({0, *(edge for side in units for unit in side for edge in (unit.start, unit.end))})
    place = {edge: index for index, edge in enumerate(edges)}
    active: list[dict[Party, _Unit]] = [{} for _ in edges[1:]]
    for party in Party:
        for unit in units[party]:
            for index in range(place[unit.start], place[unit.end]):
                active[index][party] = unit
    segments = [Segment(*span, *event) for span, event in zip(pairwise(edges), _events(active), strict=True)]
    for party, chunks in zip(Party, (user, agent), strict=True):
        for chunk in chunks:
            if chunk.start < edges[-1]:
                segments[bisect_right(edges, chunk.start) - 1].chunks[party].append(chunk)
    return segments


def _events(active: Sequence[dict[Party, _Unit]]) -> list[tuple[Happening, Party]]:
    events, holder, overlapped = [], None, False
    for index, speakers in enumerate(active):
        # Two silent segments are never neighbours.
        following = next((list(later) for later in active[index + 1 : index + 3] if later), [])
        if not speakers:
            changes = holder is None or (len(following) == 1 and following != [holder])
            events.append((Happening.GAP if changes else Happening.PAUSE, holder or Party.USER))
            continue
        if len(speakers) == 1:
            (speaker,) = speakers
            events.append((Happening.CONTINUATION if speaker is holder else Happening.TURN_CHANGE, speaker))
            holder = speaker
        else:
            holder = holder or Party.USER
            newcomer = Party(1 - holder)
            if speakers[newcomer].is_backchannel and not overlapped:
                events.append((Happening.BACKCHANNEL, newcomer))
            elif following == [holder]:
                events.append((Happening.BUTTING_IN, newcomer))
            else:
                events.append((Happening.FLOOR_TAKING, holder := newcomer))
        overlapped = len(speakers) == 2
    return events


def without_slight_overlaps(user: Sequence[Chunk], agent: Sequence[Chunk]) -> list[Chunk]:
    """The user's chunks, trimmed where they overlap the agent by under 50 ms and neither is a backchannel."""
    others = [unit for unit in _units(agent) if not unit.is_backchannel]
    starts, ends = [unit.start for unit in others], [unit.end for unit in others]
    later, earlier = {}, {}
    for unit in _units(user):
        if unit.is_backchannel:
            continue
        if (index := bisect_right(ends, unit.start)) < len(ends) and ends[index] - unit.start < _SLIGHT_OVERLAP:
            later[unit.start] = ends[index]
        if (index := bisect_right(starts, unit.end - 1) - 1) >= 0 and unit.end - starts[index] < _SLIGHT_OVERLAP:
            earlier[unit.end] = starts[index]
    trimmed = (Chunk(later.get(start, start), earlier.get(end, end), text) for start, end, text in user)
    return [new if new.start < new.end else old for new, old in zip(trimmed, user, strict=True)]
