"""About how many more calls a rollout needs, and how long they will take to come."""

from collections.abc import Sequence
from typing import NamedTuple

from turncue.canary.config import CanaryConfig, Margin, most_shadowed
from turncue.canary.sequential_test import half_width
from turncue.canary.statistics import PairedSums, StepStatistics

# For a turn, with two equally good models: the champion's figure, and the variance of their difference.
# They are from the calls of benchmarks/canary.py, and give way to a rollout's own.
_TYPICAL = {
    "cutoffs": (0.15, 0.1),
    "wait_s": (0.68, 0.38),
    "timeouts": (0.074, 0.11),
    "rejections": (0.002, 0.003),
    "unanswered": (0.0002, 0.0005),
    "false_interrupts": (0.04, 0.005),
    "missed_interrupts": (0.0005, 0.0008),
}
_OWN_FIGURES_FROM_CALLS = 50
_LEAST_ROOM = 0.25  # of the margin. A model that is nearer to it than this is more likely to be rolled back first.
_GROWTH, _MOST_CALLS = 1.05, 10**8


class Traffic(NamedTuple):
    calls_a_day: float
    turns_a_call: float
    call_s: float
    measured_hours: float


class Forecast(NamedTuple):
    calls: int  # that the servers must still take, with whichever model
    hours: float


def forecast(steps: Sequence[StepStatistics], step_s: float, config: CanaryConfig, traffic: Traffic) -> Forecast:
    """For a challenger that is going to be promoted. `step_s` is how long the current step has lasted."""
    calls_a_minute, total = traffic.calls_a_day / 24 / 60, 0.0
    for number, share in list(enumerate(config.shares))[len(steps) - 1 :]:
        seen, lasted_s = (steps[-1], step_s) if number == len(steps) - 1 else (StepStatistics(), 0)
        if number:
            needed = max(
                (config.step_calls - seen.challenger.calls) / share,
                (config.step_calls - seen.champion.calls) / (1 - share),
            )
        else:
            at_once = max(1, calls_a_minute * traffic.call_s / 60)
            shadowed = max(config.step_calls, _calls_to_prove(seen, config, traffic.turns_a_call))
            needed = (shadowed - seen.challenger.calls) / min(share, most_shadowed(at_once) / at_once)
        total += max(0, needed, (config.step_minutes - lasted_s / 60) * calls_a_minute)
    return Forecast(round(total), total / calls_a_minute / 60)


def _calls_to_prove(shadow: StepStatistics, config: CanaryConfig, turns_a_call: float) -> float:
    needs = []
    for name, (figure, variance) in _TYPICAL.items():
        margin: Margin = getattr(config.margins, name)
        if (sums := shadow.paired.get(name, PairedSums())).calls < _OWN_FIGURES_FROM_CALLS:
            room, spread = margin.at(figure) * turns_a_call, variance * turns_a_call
        else:
            allowed = margin.at(sums.x / sums.n) * sums.n
            room = max(allowed - (sums.y - sums.x), _LEAST_ROOM * allowed) / sums.calls
            spread = sums.squared_residuals(1 + margin.relative) / sums.calls
        calls = 1.0
        while half_width(name, calls, spread * calls, config.risk) >= room * calls and calls < _MOST_CALLS:
            calls *= _GROWTH
        needs.append(calls)
    return max(needs)
