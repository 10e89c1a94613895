"""Live calls have no labels. These proxy metrics, from a call's events, say how well it went. Higher is worse."""

from collections import Counter

from turncue.streaming.events import Event

CUT_OFF_WITHIN_S = 1.0
BRIEF_S = 1.0  # a sound over the agent that is shorter than this is taken for a backchannel or a noise
_STOP_WITHIN_S = 1.5
_TIMED_OUT_S = 2 - 1e-6


def is_timeout(end: Event) -> bool:
    """By the wait and not by the reason, since a calibrated model may end many turns by a short timeout."""
    return end.reason == "max_length" or end.time - end.end >= _TIMED_OUT_S


class ProxyMetrics:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._wait_s = self._step_s = 0.0
        self._steps = 0
        self._ended_at = float("-inf")
        self._stopped_agent_at: float | None = None  # in the turn that is open

    def hear(self, event: Event) -> list[str]:
        """Returns the mistakes that this event shows, by the names of their metrics."""
        if event.reason == "closed":
            return []
        mistakes = []
        # A cough, or a "mm-hm" for the agent's reply, is not the user carrying on.
        if event.type in ("turn_end", "interrupt") and event.start - self._ended_at <= CUT_OFF_WITHIN_S:
            mistakes.append("cutoffs")
            self._ended_at = float("-inf")
        if event.type == "interrupt":
            self._stopped_agent_at = event.time
        elif event.type == "backchannel" and event.end - event.start >= BRIEF_S:
            mistakes.append("missed_interrupts")
        elif event.type == "turn_end":
            mistakes += self._judge_stop(event)
            self._ended_at, self._stopped_agent_at = event.time, None
            self._wait_s += event.time - event.end
            self._counts["timeouts"] += is_timeout(event)
        self._counts.update([event.type, *mistakes])
        return mistakes

    def _judge_stop(self, end: Event) -> list[str]:
        if self._stopped_agent_at is None:
            return []
        if end.end - end.start < BRIEF_S:
            return ["false_interrupts"]
        return ["missed_interrupts"] if self._stopped_agent_at - end.start > _STOP_WITHIN_S else []

    def stepped(self, seconds: float) -> None:
        self._steps, self._step_s = self._steps + 1, self._step_s + seconds

    @property
    def step_s(self) -> float:
        return self._step_s / max(1, self._steps)

    @property
    def turns(self) -> int:
        return self._counts["turn_end"]

    def values(self) -> dict[str, float]:
        """The call's own rates, so that a long call counts no more than a short one. It lacks those it cannot show."""
        counts, ends = self._counts, self.turns
        ratios = {
            "cutoffs": (counts["cutoffs"], ends),
            "wait_s": (self._wait_s, ends),
            "timeouts": (counts["timeouts"], ends),
            "rejections": (counts["turn_rejected"], ends + counts["turn_rejected"]),
            "unanswered": (not ends, bool(self._steps)),
            "false_interrupts": (counts["false_interrupts"], ends),
            "missed_interrupts": (counts["missed_interrupts"], ends + counts["backchannel"]),
            "step_s": (self._step_s, self._steps),
        }
        return {name: part / whole for name, (part, whole) in ratios.items() if whole}
