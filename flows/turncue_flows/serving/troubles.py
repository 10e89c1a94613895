"""What may have gone wrong in a call, as far as its events show."""

from collections.abc import Sequence

from turncue.canary.proxy_metrics import ProxyMetrics
from turncue.streaming.events import TROUBLES, Event, Trouble

_BRIEF_S = 0.6  # of speech, which is more often a cough or a "mm-hm" than a request


def troubles_of(events: Sequence[Event], has_failed: bool) -> list[Trouble]:
    proxy_metrics, ends = ProxyMetrics(), [event for event in events if event.type == "turn_end"]
    decided = [end for end in ends if end.reason != "closed"]
    interrupted = {event.turn for event in events if event.type == "interrupt"}
    found: dict[Trouble, bool] = {
        "cutoff": any("cutoffs" in proxy_metrics.hear(event) for event in events),
        "timeout": any(end.reason != "complete" for end in decided),
        "rejected": any(event.type == "turn_rejected" and event.reason != "closed" for event in events),
        "stopped": any(end.turn in interrupted and end.end - end.start < _BRIEF_S for end in decided),
        "unanswered": not decided,
        "failure": has_failed,
    }
    return [trouble for trouble in TROUBLES if found[trouble]]
