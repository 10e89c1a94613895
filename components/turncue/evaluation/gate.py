from typing import Any

from turncue.evaluation.config import GateConfig
from turncue.evaluation.reports.balance import ENOUGH_HOLDS
from turncue.evaluation.reports.report import BEFORE, TIMER

_CUTOFFS = "cutoffs_at_300ms"
_ENOUGH_CASES = 50


def gate_failures(metrics: dict[str, Any], gate: GateConfig) -> list[str]:
    """Why a model with these headline figures may not become champion. Empty if it may."""
    failures = threshold_failures(metrics, gate)
    if metrics["counts"]["holds"] < ENOUGH_HOLDS or not metrics["counts"]["ends"]:
        return failures
    if _CUTOFFS not in metrics:
        return [*failures, "it cannot answer within 300 ms at any threshold"]
    cutoffs, timer = metrics[_CUTOFFS], metrics[TIMER][_CUTOFFS]
    if gate.beat_silence_timer and cutoffs >= timer > 0:
        failures.append(f"at 300 ms it cuts off {cutoffs:.1%} of pauses, and a silence timer {timer:.1%}")
    if cutoffs > (before := metrics.get(BEFORE, {}).get(_CUTOFFS, 1)) + gate.max_regression:
        failures.append(f"at 300 ms it cuts off {cutoffs:.1%} of pauses, and the model it started from {before:.1%}")
    return failures


def threshold_failures(metrics: dict[str, Any], gate: GateConfig) -> list[str]:
    """The part of the gate that thresholds can change."""
    failures = []
    if (ended := metrics.get("turns_ended", 0)) < gate.min_turns_ended:
        failures.append(f"it ends {ended:.1%} of turns, and gate.min_turns_ended is {gate.min_turns_ended:.1%}")
    if (wait_s := metrics.get("mean_wait_s", 0)) > gate.max_mean_wait_s:
        failures.append(f"its mean wait is {wait_s:.2f} s, and gate.max_mean_wait_s is {gate.max_mean_wait_s:g}")
    if (noise := metrics.get("noise_accepted", 0)) > gate.max_noise_accepted:
        failures.append(
            f"it accepts {noise:.1%} of noises, and gate.max_noise_accepted is {gate.max_noise_accepted:.1%}"
        )
    return failures


def tuning_failures(metrics: dict[str, Any], name: str, least: float, cases: int, unit: str) -> list[str]:
    """The gate of a model that was tuned from a pretrained one, and has one headline figure from `cases` of `unit`."""
    failures = []
    if (reached := metrics[name]) < least:
        failures.append(f"its {name} is {reached:.3f}, and gate.min_{name} is {least:g}")
    if reached < (untuned := metrics["untuned"][name]):
        failures.append(f"its {name} is {reached:.3f}, and was {untuned:.3f} before training")
    if cases < _ENOUGH_CASES:
        failures.append(f"the test split has {cases} {unit}, and needs {_ENOUGH_CASES - cases} more")
    return failures
