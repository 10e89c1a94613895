"""Figures as a person reads them."""

MAIN = ("cutoffs_at_300ms", "cutoffs_at_600ms", "cutoffs", "turns_ended", "mean_wait_s", "noise_accepted")


def value_and_interval(name: str, estimate: dict[str, float]) -> tuple[str, str]:
    scale, places, unit = (1000, 0, "ms") if "_s_" in f"{name}_" else (100, 1, "%")
    value, low, high = (f"{scale * estimate[key]:.{places}f}" for key in ("value", "low", "high"))
    return f"{value} {unit}", f"{low} to {high}"
