"""Events and figures as text for a person."""

from typing import Any


def event_line(fields: dict[str, Any]) -> str:
    if fields["type"] == "frame":
        beliefs = "  ".join(f"{name} {value:.2f}" for name, value in fields.items() if name.startswith("p_"))
        return f"{fields['time']:8.2f}  {fields['state']:<14}{beliefs}"
    speech = f"turn {fields['turn']}, speech {fields['start']:.2f}-{fields['end']:.2f}"
    reason = f", {fields['reason']}" if "reason" in fields else ""
    return f"{fields['time']:8.2f}  {fields['type']:<14}{speech}, p {fields['probability']:.2f}{reason}"
