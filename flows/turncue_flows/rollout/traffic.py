"""How many calls the servers have taken in the last day, from which a rollout's length is forecast."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field

from turncue.canary.forecast import Traffic

_HOUR_S, _HOURS = 3600, 24
_LEAST_S = 60  # so that a server's first call is not taken for a flood


class Usage(NamedTuple):
    calls: int = 0
    turns: int = 0
    seconds: float = 0


def _first_hour() -> int:
    return int(time.time() // _HOUR_S) - _HOURS


class CallCounts(BaseModel):
    """One server's. They outlive it, so that a restart does not forget the day."""

    format_version: int = 1
    since: float = Field(default_factory=time.time)
    hours: dict[int, Usage] = Field(default_factory=dict, description="By the hour since 1970.")

    def add_call(self, turns: int, seconds: float) -> None:
        self.hours, hour = self.of_last_day(), int(time.time() // _HOUR_S)
        known = self.hours.get(hour, Usage())
        self.hours[hour] = Usage(known.calls + 1, known.turns + turns, round(known.seconds + seconds, 1))

    def of_last_day(self) -> dict[int, Usage]:
        first = _first_hour()
        return {hour: usage for hour, usage in self.hours.items() if hour >= first}


def traffic_of(servers: Sequence[CallCounts]) -> Traffic | None:
    """None without a turn to go by."""
    hours = [usage for counts in servers for usage in counts.of_last_day().values()]
    if not (total := Usage(*map(sum, zip(*hours, strict=True)))).turns:
        return None
    since = max(min(counts.since for counts in servers), _first_hour() * _HOUR_S)
    measured_hours = max(time.time() - since, _LEAST_S) / _HOUR_S
    calls_a_day = total.calls * _HOURS / measured_hours
    return Traffic(calls_a_day, total.turns / total.calls, total.seconds / total.calls, measured_hours)
