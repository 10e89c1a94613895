"""Live calls have no labels. These proxy metrics, from a call's events, say how well it went. Higher is worse."""

from collections import Counter

from turncue.streaming.events import Event

CUT_OFF_WITHIN_S = 1.0


class ProxyMetrics:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._wait_s = self._step_s = 0.0
        self._steps = 0
        self._ended_at = float("-inf")

    def hear(self, event: Event) -> bool:
        """Returns whether this event shows that the turn before it was cut off."""
        if event.reason == "closed":
            return False
        self._counts[event.type] += 1
        # A cough, or a "mm-hm" for the agent's reply, is not the user carrying on.
        carried_on = event.type in ("turn_end", "interrupt") and event.start - self._ended_at <= CUT_OFF_WITHIN_S
        if carried_on:
            self._counts["cutoff"] += 1
            self._ended_at = float("-inf")
        if event.type == "turn_end":
            self._ended_at = event.time
            self._wait_s += event.time - event.end
            if event.reason != "complete":
                self._counts["timeout"] += 1
        return carried_on

    def stepped(self, seconds: float) -> None:
        self._steps, self._step_s = self._steps + 1, self._step_s + seconds

    def values(self) -> dict[str, float]:
        """The call's own rates, so that a long call counts no more than a short one. It lacks those it cannot show."""
        counts, ends = self._counts, self._counts["turn_end"]
        ratios = {
            "cutoffs": (counts["cutoff"], ends),
            "wait_s": (self._wait_s, ends),
            "timeouts": (counts["timeout"], ends),
            "rejections": (counts["turn_rejected"], ends + counts["turn_rejected"]),
            "unanswered": (not ends, bool(self._steps)),
            "step_s": (self._step_s, self._steps),
        }
        return {name: part / whole for name, (part, whole) in ratios.items() if whole}
