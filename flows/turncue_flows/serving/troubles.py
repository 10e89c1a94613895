"""What may have gone wrong in a call, as far as its events show. The rules are those of the canary's proxy metrics."""

from collections.abc import Sequence

from turncue.canary.proxy_metrics import ProxyMetrics, is_timeout
from turncue.streaming.events import TROUBLES, Event, Trouble


def troubles_of(events: Sequence[Event], has_failed: bool) -> list[Trouble]:
    proxy_metrics, decided = ProxyMetrics(), [event for event in events if event.reason != "closed"]
    mistakes = {mistake for event in decided for mistake in proxy_metrics.hear(event)}
    ends = [event for event in decided if event.type == "turn_end"]
    found: dict[Trouble, bool] = {
        "cutoff": "cutoffs" in mistakes,
        "timeout": any(map(is_timeout, ends)),
        "rejected": any(event.type == "turn_rejected" for event in decided),
        "stopped": "false_interrupts" in mistakes,
        "ignored": "missed_interrupts" in mistakes,
        "unanswered": not ends,
        "failure": has_failed,
    }
    return [trouble for trouble in TROUBLES if found[trouble]]
