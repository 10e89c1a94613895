"""Figures as a person reads them."""

from collections.abc import Mapping
from typing import Any

MAIN = ("cutoffs_at_300ms", "cutoffs_at_600ms", "cutoffs", "turns_ended", "mean_wait_s", "noise_accepted")
MIN_TIMED_CASES = 5  # fewer say nothing of how a time varies


def is_time(name: str) -> bool:
    """Whether the figure is in seconds. Any other is a rate."""
    return "_s_" in f"{name}_"


def value_and_interval(name: str, estimate: dict[str, float]) -> tuple[str, str]:
    scale, places, unit = (1000, 0, "ms") if is_time(name) else (100, 1, "%")
    value, low, high = (f"{scale * estimate[key]:.{places}f}" for key in ("value", "low", "high"))
    if is_time(name) and estimate.get("cases", MIN_TIMED_CASES) < MIN_TIMED_CASES:
        return f"{value} {unit}", f"from only {estimate['cases']}"
    return f"{value} {unit}", f"{low} to {high}"


def verdict_in_words(found: Mapping[str, Any], rival: str) -> str:
    """`found` has a `verdict` and, where that is open, `more_turns` or a `tie`."""
    if found["verdict"] in ("better", "worse"):
        return f"{found['verdict']} than {rival}"
    return "; ".join(filter(None, [f"cannot tell it from {rival}", what_would_tell(found)]))


def what_would_tell(found: Mapping[str, Any]) -> str:
    if found.get("tie") == "alike":
        return "any difference is too small to matter"
    if found.get("tie"):
        return "it depends on the price of waiting, so more turns would not tell"
    if not found.get("more_turns"):
        return ""
    return f"{'at least' if found['verdict'] == 'too_few' else 'about'} {found['more_turns']:,} more turns are needed"
