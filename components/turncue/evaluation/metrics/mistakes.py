"""The clips on which a model does worst."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from turncue.bundle.policy import Policy
from turncue.corpus.schema import Label
from turncue.evaluation.metrics.behaviour import EARLY_S, TIMEOUT_S
from turncue.evaluation.traces import Trace


class Mistake(NamedTuple):
    kind: str
    badness: float
    time: float
    trace: Trace


def mistakes_by_kind(traces: Sequence[Trace], model: str, policy: Policy) -> dict[str, list[Mistake]]:
    """At most one for each clip, the worst first."""
    by_kind: dict[str, list[Mistake]] = {}
    found = (mistake for trace in traces for mistake in _mistakes(trace, model, policy))
    for mistake in sorted(found, key=lambda mistake: -mistake.badness):
        by_kind.setdefault(mistake.kind, []).append(mistake)
    return by_kind


def worst_mistakes(by_kind: Mapping[str, Sequence[Mistake]], count: int) -> list[Mistake]:
    """The worst of each kind in turn, so that one common kind does not hide the others."""
    chosen = [mistake for rank in zip_longest(*by_kind.values()) for mistake in rank if mistake][:count]
    return sorted(chosen, key=lambda mistake: mistake.kind)


def _mistakes(trace: Trace, model: str, policy: Policy) -> Iterator[Mistake]:
    clip, ends = trace.clip, trace.turn_ends(model, policy)
    if not clip.spans or clip.label is Label.NOT_ADDRESSED:
        yield from (Mistake("Answered what it should ignore", end.end - end.start, end.time, trace) for end in ends[:1])
    elif not ends:
        yield Mistake("Ignored the speaker", clip.end - clip.spans[0][0], clip.end, trace)
    elif ends[0].time - clip.end < EARLY_S or (clip.label.is_unfinished and ends[0].reason == "complete"):
        yield Mistake("Cut the speaker off", ends[0].probability, ends[0].time, trace)
    elif clip.label.is_finished_turn and ends[0].time - clip.end > TIMEOUT_S:
        yield Mistake("Kept the speaker waiting", ends[0].time - clip.end - ends[0].probability, ends[0].time, trace)
