"""Events and figures as text for a person."""

import json
from typing import Any

from turncue.evaluation.metrics.wording import MAIN, value_and_interval


def event_line(fields: dict[str, Any]) -> str:
    if fields["type"] == "frame":
        probabilities = "  ".join(f"{name} {value:.2f}" for name, value in fields.items() if name.startswith("p_"))
        return f"{fields['time']:8.2f}  {fields['state']:<14}{probabilities}"
    speech = f"turn {fields['turn']}, speech {fields['start']:.2f}-{fields['end']:.2f}"
    reason = f", {fields['reason']}" if "reason" in fields else ""
    said = f", {json.dumps(fields['transcript'], ensure_ascii=False)}" if fields.get("transcript") else ""
    return f"{fields['time']:8.2f}  {fields['type']:<14}{speech}, p {fields['probability']:.2f}{reason}{said}"


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _estimate(name: str, estimate: dict[str, float] | None) -> str:
    return "{} ({})".format(*value_and_interval(name, estimate)) if estimate else "-"


def report_text(report: dict[str, Any], main_only: bool = True) -> str:
    """Every figure overall, and the main ones for each slice."""
    parts = []
    for title, found in report.items():
        systems = found["systems"]
        names = dict.fromkeys(
            name for figures in systems.values() for name in figures if title == "all" or name in MAIN or not main_only
        )
        rows = [
            [name.replace("_s_", "_").removesuffix("_s"), *(_estimate(name, f.get(name)) for f in systems.values())]
            for name in names
        ]
        counts = ", ".join(f"{count} {name}" for name, count in found["counts"].items())
        if rule := found.get("best_rule"):
            level = "any level" if rule["least_db"] is None else f"{rule['least_db']} dB or more"
            counts += f"; the best rule stops the agent after {rule['seconds']} s of speech at {level}"
        parts.append(f"{title}: {counts}\n{aligned([['', *systems], *rows])}")
    return "\n\n".join(parts)


def speed_text(measures: dict[str, dict[str, float]]) -> str:
    rows = [
        [name, f"{m['turncue_ms']:.2f} ms", f"{m['baseline_ms']:.2f} ms", f"{m['ratio']:.2f}"]
        for name, m in measures.items()
    ]
    return aligned([["", "turncue", "Silero + Smart Turn", "ratio"], *rows])


def load_text(results: list[dict[str, Any]]) -> str:
    rows = [[r["server"], f"{r['message_ms']} ms", str(r["streams"]), f"{r['p99_ms'] or '-'} ms"] for r in results]
    return aligned([["server", "messages", "streams held", "p99"], *rows])


def status_text(status: dict[str, Any]) -> str:
    servers = ", ".join(f"version {number}" for number in status["serving"]) or "none"
    names = {
        number: [alias for alias, held in status["aliases"].items() if held == number] for number in status["versions"]
    }
    parts = [
        f"champion: version {status['aliases'].get('champion', 'none')}\nservers that follow it: {servers}",
        aligned([[f"version {n}", ", ".join(sorted(names[n])), outcome] for n, outcome in status["versions"].items()]),
    ]
    if rollout := status["rollout"]:
        parts += _rollout_parts(rollout)
    return "\n\n".join(filter(None, parts))


def _rollout_parts(rollout: dict[str, Any]) -> list[str]:
    lines = [f"version {rollout['challenger']} is {rollout['stage']}: {rollout['reason']}"]
    if rollout["forecast"] and not rollout["held"]:
        lines.append(rollout["forecast"]["text"])
    live = "On live calls, {champion} of the champion's and {challenger} of its own".format(**rollout["live_calls"])
    proof = f"In the shadow, on the same {rollout['shadowed_calls']} calls" if rollout["paired"] else live
    no_harm_seen = dict.fromkeys(("safe", "unproven"), "no harm seen")
    return [
        "\n".join(lines),
        _findings(f"{proof}. Each interval must end below its margin.", rollout["signs"], {}),
        _findings(f"{live}. No interval may begin above its margin.", rollout["guards"], no_harm_seen),
    ]


def _findings(title: str, findings: dict[str, dict[str, Any]], states: dict[str, str]) -> str:
    rows = [["", "champion", "challenger", "worse by", "margin", ""]]
    for name, found in findings.items():
        scale, digits, unit = (1000, 1 if name == "step_s" else 0, "ms") if name.endswith("_s") else (100, 1, "%")
        old, new, margin = (f"{scale * found[key]:.{digits}f} {unit}" for key in ("champion", "challenger", "margin"))
        low, high = (f"{scale * found[key]:+.{digits}f}" for key in ("low", "high"))
        rows.append([name, old, new, f"{low} to {high}", margin, states.get(found["state"], found["state"])])
    return f"{title}\n{aligned(rows)}" if findings else ""


def message_line(message: dict[str, Any]) -> str:
    detail = json.dumps(message["text"], ensure_ascii=False) if "text" in message else ""
    detail = f"after {message['wait_s']:.2f} s" if "wait_s" in message else detail
    return f"{message['time']:8.2f}  {message['type']:<14}{detail}".rstrip()


def tape_text(found: dict[str, Any]) -> str:
    parts = [
        f"{name}: "
        + ", ".join(f"{key} {round(value, 3) if isinstance(value, float) else value}" for key, value in figures.items())
        for name, figures in found.items()
        if name not in ("sources", "cases")
    ]
    for name, source in found.get("sources", {}).items():
        rows = [
            [wanted, *map(str, given.values()), str(source["f1"].get(wanted, ""))]
            for wanted, given in source["confusion"].items()
        ]
        parts.append(
            f"\n{name}: targets down, predictions across\n{aligned([['', *source['confusion'], 'F1'], *rows])}"
        )
    return "\n".join(parts)
