"""Decides a rollout from its statistics, however often it is asked.

Each bound is a normal-mixture confidence sequence: it holds at all times at once, so looking again costs nothing.
Steps are compared one by one and then averaged, since callers change over the day while the shares change too.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from turncue.canary.config import CanaryConfig, Margin
from turncue.canary.statistics import StepStatistics

_TIGHTEST_NEAR_CALLS = 100
# A metric that has not varied yet may still do so. Each variance allows for one call that is this far out.
_SURPRISE = {"step_s": 0.02}
# Harm is shown against half the margin, and safety against all of it, so enough calls always show one of them.
_HARMFUL_MARGINS = 0.5

Action = Literal["wait", "advance", "promote", "roll_back"]


class Finding(NamedTuple):
    champion: float
    challenger: float
    state: Literal["worse", "unproven", "safe"]


class Decision(NamedTuple):
    action: Action
    reason: str
    findings: dict[str, Finding]


def decide(steps: Sequence[StepStatistics], config: CanaryConfig) -> Decision:
    """`steps` runs from the shadow to the current one."""
    everything, current = StepStatistics.total(steps), steps[-1]
    # Callers never heard the shadow's decisions, so it can fail a model but not pass it.
    compared = steps[1:] or steps
    findings = {name: found for name, margin in config.margins if (found := _find(compared, name, margin, config.risk))}
    if failures := everything.challenger.failures:
        return Decision("roll_back", f"it failed on {failures} of its calls", findings)
    if worse := [
        f"{name} {f.challenger:.3f} against {f.champion:.3f}" for name, f in findings.items() if f.state == "worse"
    ]:
        return Decision("roll_back", f"it is worse on live calls: {', '.join(worse)}", findings)
    if (calls := min(current.challenger.calls, current.champion.calls)) < config.step_calls:
        return Decision("wait", f"{calls} of {config.step_calls} calls for each model", findings)
    if len(steps) < len(config.shares):
        return Decision("advance", "no harm is seen", findings)
    if unproven := [name for name, _ in config.margins if name not in findings or findings[name].state != "safe"]:
        return Decision("wait", f"too few calls to judge {', '.join(unproven)}", findings)
    calls = StepStatistics.total(compared).challenger.calls
    return Decision("promote", f"every metric is within its margin on {calls} live calls", findings)


def _find(steps: Sequence[StepStatistics], name: str, margin: Margin, risk: float) -> Finding | None:
    pairs = [
        (step.champion.sums[name], step.challenger.sums[name])
        for step in steps
        if name in step.champion.sums and name in step.challenger.sums
    ]
    if not pairs:
        return None
    weights = [old[0] * new[0] / (old[0] + new[0]) for old, new in pairs]
    (old, old_variance), (new, new_variance) = (
        _mean_and_variance(sums, weights, _SURPRISE.get(name, 1)) for sums in zip(*pairs, strict=True)
    )
    maturity = sum(weights) / _TIGHTEST_NEAR_CALLS
    deviations = math.sqrt((1 + 1 / maturity) * math.log((1 + maturity) / risk**2))

    def excess(margins: float) -> float:
        """In standard errors."""
        factor = 1 + margins * margin.relative
        return (new - factor * old - margins * margin.absolute) / math.sqrt(new_variance + factor**2 * old_variance)

    if excess(_HARMFUL_MARGINS) > deviations:
        return Finding(old, new, "worse")
    return Finding(old, new, "safe" if excess(1) < -deviations else "unproven")


def _mean_and_variance(
    sums: Sequence[tuple[float, float, float]], weights: Sequence[float], surprise: float
) -> tuple[float, float]:
    calls, total, squares = map(sum, zip(*sums, strict=True))
    spread = (squares - total**2 / calls + surprise**2) / calls
    shares = [(weight / sum(weights), count, part) for weight, (count, part, _) in zip(weights, sums, strict=True)]
    return (
        sum(share * part / count for share, count, part in shares),
        spread * sum(share**2 / count for share, count, _ in shares),
    )
