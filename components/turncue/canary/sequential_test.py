"""Decides a rollout from its statistics, however often it is asked.

The shadow must prove the challenger, on the same pauses as the champion. The live steps compare different calls, of
which a proof would take thousands, so they only guard against gross harm.

Each end of an interval is a normal-mixture confidence sequence: it holds at all times at once, so looking again costs
nothing.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from turncue.canary.config import CanaryConfig, Margin
from turncue.canary.statistics import PairedSums, StepStatistics

_MIXTURE_CALLS = 40  # which makes an interval tightest at a few hundred calls
# A metric that has not varied yet may still do so. Each variance allows for one call that is this far out.
_SURPRISE = {"step_s": 0.02, "false_interrupts": 1}
_SURPRISE_IN_A_RATE, _SURPRISE_IN_A_TOTAL = 1, 2
# Where proof is sought, harm is shown against half the margin and safety against all of it, so enough calls always
# show one of them.
_HARMFUL_MARGINS, _GROSS_MARGINS = 0.5, 1
_UNPAIRED_METRICS = ("cutoffs", "wait_s", "timeouts", "rejections", "unanswered", "step_s")

Action = Literal["wait", "advance", "promote", "roll_back"]


class Finding(NamedTuple):
    champion: float
    challenger: float
    state: Literal["worse", "unproven", "safe"]
    low: float  # this and the next bound how much worse the challenger is
    high: float
    margin: float


class Decision(NamedTuple):
    action: Action
    reason: str
    findings: dict[str, Finding]  # those that must all be safe
    guards: dict[str, Finding]  # those that must only not be worse


def decide(steps: Sequence[StepStatistics], config: CanaryConfig) -> Decision:
    """`steps` runs from the shadow to the current one."""
    shadow, *live = steps
    findings = {
        name: _paired(shadow.paired[name], name, margin, config.risk)
        for name, margin in config.margins
        if name in shadow.paired
    }
    guards = _unpaired(live, dict(config.margins), config.risk, _GROSS_MARGINS)
    harm = _worse("in the shadow", findings) or _worse("on live calls", guards)
    unproven = [] if live else _unproven(dict(config.margins), findings)
    proof = f"on {shadow.challenger.calls} shadowed calls, and {_calls(live)} live calls show no harm"
    return Decision(*_next(steps, config, harm, unproven, proof), findings, guards)


def decide_unpaired(steps: Sequence[StepStatistics], config: CanaryConfig) -> Decision:
    """For a rollout of format 1. Its shadow kept no pairs, so it can fail a model, and the live steps must prove it."""
    compared, margins = steps[1:] or steps, {name: getattr(config.margins, name) for name in _UNPAIRED_METRICS}
    findings = _unpaired(compared, margins, config.risk, _HARMFUL_MARGINS)
    unproven = _unproven(margins, findings) if len(steps) == len(config.shares) else []
    harm, proof = _worse("on live calls", findings), f"on {_calls(compared)} live calls"
    return Decision(*_next(steps, config, harm, unproven, proof), findings, {})


def half_width(metric: str, calls: float, squared_residuals: float, risk: float) -> float:
    """Of a paired metric's interval, for its total over those calls."""
    return _deviations(calls, risk) * math.sqrt(squared_residuals + _SURPRISE.get(metric, _SURPRISE_IN_A_TOTAL) ** 2)


def _next(
    steps: Sequence[StepStatistics], config: CanaryConfig, harm: str | None, unproven: Sequence[str], proof: str
) -> tuple[Action, str]:
    if failures := sum(step.challenger.failures for step in steps):
        return "roll_back", f"it failed on {failures} of its calls"
    if harm:
        return "roll_back", harm
    if (calls := min(steps[-1].challenger.calls, steps[-1].champion.calls)) < config.step_calls:
        return "wait", f"{calls} of {config.step_calls} calls for each model"
    if unproven:
        return "wait", f"too few calls to judge {', '.join(unproven)}"
    if len(steps) < len(config.shares):
        return "advance", "no harm is seen"
    return "promote", f"every metric is within its margin {proof}"


def _calls(steps: Sequence[StepStatistics]) -> int:
    return sum(step.challenger.calls for step in steps)


def _worse(where: str, findings: Mapping[str, Finding]) -> str | None:
    worse = [
        f"{name} {f.challenger:.3f} against {f.champion:.3f}" for name, f in findings.items() if f.state == "worse"
    ]
    return f"it is worse {where}: {', '.join(worse)}" if worse else None


def _unproven(margins: Mapping[str, Margin], findings: Mapping[str, Finding]) -> list[str]:
    return [name for name in margins if name not in findings or findings[name].state != "safe"]


def _deviations(calls: float, risk: float) -> float:
    """How many standard errors an interval reaches to either side."""
    maturity = calls / _MIXTURE_CALLS
    return math.sqrt(2 * (1 + 1 / maturity) * math.log(1 + math.sqrt(1 + maturity) / (2 * risk)))


def _finding(old: float, new: float, reach: float, margin: Margin, harmful_margins: float) -> Finding:
    """`reach` also allows for the error in the margin, which rests on the champion's figure."""
    low, high, allowed = new - old - reach, new - old + reach, margin.at(old)
    if low > harmful_margins * allowed:
        return Finding(old, new, "worse", low, high, allowed)
    return Finding(old, new, "safe" if high < allowed else "unproven", low, high, allowed)


def _paired(sums: PairedSums, name: str, margin: Margin, risk: float) -> Finding:
    reach = half_width(name, sums.calls, sums.squared_residuals(1 + margin.relative), risk) / sums.n
    return _finding(sums.x / sums.n, sums.y / sums.n, reach, margin, _HARMFUL_MARGINS)


def _unpaired(
    steps: Sequence[StepStatistics], margins: Mapping[str, Margin], risk: float, harmful_margins: float
) -> dict[str, Finding]:
    """Steps are compared one by one and then averaged, since callers and shares both change over the day."""
    findings = {}
    for name, margin in margins.items():
        samples = [
            (step.champion.sums[name], step.challenger.sums[name])
            for step in steps
            if name in step.champion.sums and name in step.challenger.sums
        ]
        if not samples:
            continue
        weights = [old[0] * new[0] / (old[0] + new[0]) for old, new in samples]
        (old, old_variance), (new, new_variance) = (
            _mean_and_variance(sums, weights, _SURPRISE.get(name, _SURPRISE_IN_A_RATE))
            for sums in zip(*samples, strict=True)
        )
        error = math.sqrt(new_variance + (1 + margin.relative) ** 2 * old_variance)
        calls = sum(old[0] + new[0] for old, new in samples)
        findings[name] = _finding(old, new, _deviations(calls, risk) * error, margin, harmful_margins)
    return findings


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
