"""How many replicas a server needs. Ray's controller runs this, and applies the delays and the bounds itself."""

from typing import Any

LOAD = "load"


def replicas_needed(context: Any) -> tuple[float, dict[str, Any]]:
    """The replicas' loads, spread so that each has the target. One that has not reported yet has no calls."""
    loads = (context.aggregated_metrics or {}).get(LOAD)
    if not loads:
        return context.target_num_replicas, {}
    return sum(loads.values()) / context.config.get_target_ongoing_requests(), {}
