"""Figures as a person reads them."""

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
