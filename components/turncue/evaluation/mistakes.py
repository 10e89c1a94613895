"""The clips on which a model does worst."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from turncue.corpus.schema import Label
from turncue.evaluation.behaviour import EARLY_S, TIMEOUT_S
from turncue.evaluation.traces import Trace
from turncue.streaming.policy import Policy


class Mistake(NamedTuple):
    kind: str
    badness: float
    time: float
    trace: Trace


def worst_mistakes(traces: Sequence[Trace], model: str, policy: Policy, count: int) -> list[Mistake]:
    """The worst of each kind in turn, so that one common kind does not hide the others."""
    by_kind: dict[str, list[Mistake]] = {}
    found = chain.from_iterable(_mistakes(trace, model, policy) for trace in traces)
    for mistake in sorted(found, key=lambda mistake: -mistake.badness):
        by_kind.setdefault(mistake.kind, []).append(mistake)
    chosen = [mistake for rank in zip_longest(*by_kind.values()) for mistake in rank if mistake][:count]
    return sorted(chosen, key=lambda mistake: mistake.kind)


def _mistakes(trace: Trace, model: str, policy: Policy) -> Iterator[Mistake]:
    clip, ends = trace.clip, [event for event in trace.events(model, policy) if event.type == "turn_end"]
    if not clip.spans or clip.label is Label.NOT_ADDRESSED:
        yield from (Mistake("Answered what it should ignore", end.end - end.start, end.time, trace) for end in ends[:1])
    elif not ends:
        yield Mistake("Ignored the speaker", clip.end - clip.spans[0][0], clip.end, trace)
    elif ends[0].time - clip.end < EARLY_S:
        yield Mistake("Cut the speaker off", ends[0].probability, ends[0].time, trace)
    elif clip.label.is_finished_turn and ends[0].time - clip.end > TIMEOUT_S:
        yield Mistake("Kept the speaker waiting", ends[0].time - clip.end - ends[0].probability, ends[0].time, trace)
