"""How long a rollout should still take, as a person is told."""

import time
from typing import Any

from turncue.canary.forecast import Traffic, forecast
from turncue_flows.rollout.state import Rollout

_FEW_HOURS = 20


def outlook(rollout: Rollout, traffic: Traffic | None) -> dict[str, Any] | None:
    """None if its shadow kept no pairs, which the forecast assumes."""
    if not rollout.spec.is_paired:
        return None
    config = rollout.spec.config
    if not traffic:
        text = "no server has counted a call in the last day, so there is no telling how long it will take"
        return {"calls": None, "hours": None, "calls_a_day": None, "text": text}
    calls, hours = forecast(rollout.statistics, time.time() - rollout.step_started, config, traffic)
    text = (
        f"it should take about {_duration(hours)} from now if it is good: "
        f"{_rounded(calls)} calls, at {_rounded(traffic.calls_a_day)} a day"
    )
    if traffic.measured_hours < _FEW_HOURS:
        text += f" (going by only the last {_duration(traffic.measured_hours)})"
    if hours > (left := max(0, config.max_hours - rollout.hours)):
        text += (
            f". But it will be rolled back as unproven in {_duration(left)}; "
            "to allow more, roll it back and deploy it with a larger max_hours"
        )
    return {"calls": calls, "hours": round(hours, 2), "calls_a_day": round(traffic.calls_a_day), "text": text}


def _rounded(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"


def _duration(hours: float) -> str:
    if hours >= 48:
        return f"{hours / 24:.0f} days"
    if hours >= 1.5:
        return f"{hours:.0f} hours"
    return f"{hours * 60:.0f} minutes" if hours * 60 >= 1.5 else "1 minute"
