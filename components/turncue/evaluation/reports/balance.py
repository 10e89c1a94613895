"""Whether one detector is better than another on balance: cut-offs weighed against wait, on the same clips."""

from collections.abc import Mapping

import numpy as np

from turncue.evaluation.metrics.intervals import Figures, estimate

BETTER, WORSE, TOO_CLOSE, TOO_FEW = "better", "worse", "too_close", "too_few"
ENOUGH_HOLDS = 20  # to decide anything by the share that is cut off
WEIGHED = ("cutoffs", "mean_wait_s", "turns_ended")
# Any detector cuts off less by waiting longer. Teams price that differently, so a verdict must hold whether 100 ms
# is worth one point of cut-offs or five.
_CUTOFFS_PER_SECOND = (0.1, 0.5)
_CUTOFFS_PER_IGNORED_TURN = 3


def weigh(new: Figures, old: Figures, counts: Mapping[str, int], slack: float = 0) -> str:
    """The verdict on `new`. To be worse, it must be so by `slack`, in cut-offs."""
    shared = [name for name in WEIGHED if name in new and name in old]
    differences = {name: new[name] - old[name] for name in shared if not np.isnan(new[name][0] - old[name][0])}
    if min(counts["holds"], counts["ends"]) < ENOUGH_HOLDS:
        ignores_more = counts["ends"] >= ENOUGH_HOLDS and estimate(differences["turns_ended"])["high"] < 0
        return WORSE if ignores_more else TOO_FEW
    without_waiting = differences["cutoffs"] - _CUTOFFS_PER_IGNORED_TURN * differences["turns_ended"]
    costs = [estimate(without_waiting + rate * differences.get("mean_wait_s", 0)) for rate in _CUTOFFS_PER_SECOND]
    if all(cost["high"] < 0 for cost in costs):
        return BETTER
    return WORSE if all(cost["low"] > slack for cost in costs) else TOO_CLOSE
