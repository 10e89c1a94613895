"""Which model is better, as text for a person: the end of `turncue eval`, of a run and of `turncue calibrate`."""

from collections.abc import Mapping
from typing import Any

from turncue.evaluation.metrics.wording import value_and_interval, verdict_in_words
from turncue_flows.cli.tables import _estimate, aligned

_BUNDLED = "the bundled model"
_BASELINES = {"silence_timer": "a silence timer", "smart_turn": "Silero with Smart Turn"}
_WEIGHED = {"cutoffs": "pauses cut off", "mean_wait_s": "mean wait", "turns_ended": "turns ended"}
_ALSO_SHOWN = {
    "noise_accepted": "noises accepted",
    "missed_interrupts": "interruptions missed",
    "false_interrupts": "false interruptions",
}
_LITTLE_DATA = 500  # test turns, which are about a tenth of all


def comparison_text(report: dict[str, Any]) -> str:
    """Of two models, overall and then by slice."""
    overall, comparison = report["all"], report["all"]["comparison"]
    (first, second), cut = comparison["models"], comparison["pauses_cut_off"]
    systems = {"A": "before", "B": "turncue"} | {title: name for name, title in _BASELINES.items()}
    shown = {title: overall["systems"][name] for title, name in systems.items() if name in overall["systems"]}
    rows = [["", "A", "B", "B - A, paired", *list(shown)[2:]]]
    for name, title in (_WEIGHED | _ALSO_SHOWN).items():
        if name in shown["A"] or name in shown["B"]:
            a, b, *others = (_value(name, figures.get(name, {}).get("value")) for figures in shown.values())
            rows.append([title, a, b, _estimate(name, overall["differences"]["before"].get(name)), *others])
    parts = [f"A is {first}\nB is {second}", aligned(rows)]
    if slices := [_slice_row(title, found) for title, found in report.items() if title != "all"]:
        parts.append(aligned([["", "turns", "pauses", "cut off: A", "B", "mean wait: A", "B"], *slices]))
    lines = [
        f"On {overall['counts']['ends']} turns and {overall['counts']['holds']} pauses inside turns, both cut off "
        f"{cut['both']} pauses, only A {cut['only_first']}, and only B {cut['only_second']}."
    ]
    lines += [f"B {comparison['findings']}."] if comparison["findings"] else []
    if comparison["tie"] == "trade":
        lines.append("To compare them at one wait, give each the same turncue calibrate --wait.")
    lines.append(f"Verdict on B: {verdict_in_words(comparison, 'A')}.")
    return "\n\n".join([*parts, "\n".join(lines)])


def _slice_row(title: str, found: dict[str, Any]) -> list[str]:
    values = [
        _value(name, found["systems"][system].get(name, {}).get("value"))
        for name in ("cutoffs", "mean_wait_s")
        for system in ("before", "turncue")
    ]
    return [title, str(found["counts"]["ends"]), str(found["counts"]["holds"]), *values]


def _value(name: str, value: float | None) -> str:
    return "-" if value is None else value_and_interval(name, dict.fromkeys(("value", "low", "high"), value))[0]


def run_text(result: dict[str, Any], kind: str, started_from: str | None) -> str:
    """A run's last lines."""
    lines = [
        f"Report: {result.get('page', result['report'])}",
        f"Try it: turncue {'talk' if kind == 'tape' else 'detect'} FILE --model {result['bundle']}",
    ]
    if result["against"]:
        names = _BASELINES | {"before": _BUNDLED if started_from == "bundled" else "the model it started from"}
        counts = result["metrics"]["counts"]
        lines += [
            "",
            f"As shipped, at medium eagerness, on {counts['ends']} test turns and {counts['holds']} pauses inside "
            "turns. Differences are paired, with 95 % intervals.",
            _beside_baselines(result, names),
            "",
        ]
        verdicts = {names[name]: found for name, found in result["against"].items()}
        if (compared := result.get("offline_gate")) and compared.get("verdict"):
            rival = f"the champion that it met, version {compared['champion']}" if compared["champion"] else _BUNDLED
            verdicts.setdefault(rival, compared)
        if result["not_calibrated"]:
            lines.append(f"Its thresholds for ending a turn were not calibrated: {result['not_calibrated']}.")
        is_shown_better = all(found["verdict"] == "better" for found in verdicts.values())
        if started_from and counts["ends"] < _LITTLE_DATA and not is_shown_better:
            lines.append(
                "With this little data, thresholds are the lever, more than training: "
                "turncue calibrate DATA --wait SECONDS fits them to your calls, from about 70 turns."
            )
        lines += _verdict_lines(verdicts)
    lines.append(_outcome_line(result))
    if first := result.get("first_champion"):
        lines.append(f"There was no champion, so the bundled model is champion, as version {first}.")
    return "\n".join(lines)


def calibration_text(result: dict[str, Any]) -> str:
    names = {"before": "the model as it was", "silence_timer": "a silence timer with that wait"}
    counts, target, medium = result["metrics"]["counts"], result["target"], result["thresholds"]["medium"]
    aim = (
        f"{target['cutoffs']:.1%} of pauses cut off"
        if target["cutoffs"]
        else f"a mean wait of {target['wait_s']:.2f} s"
    )
    lines = [
        f"Fitted {result['calibrated_from']} on {result['splits']['dev']} turns, for at most {aim}.",
        f"A turn now ends after {medium['min_silence_s']:g} s of silence if p_end is at least {medium['end']:g}, "
        f"and otherwise after {medium['timeout_s']:g} s.",
        "",
        f"On {counts['ends']} turns and {counts['holds']} pauses inside turns, each scored by thresholds that were "
        "fitted without it. Differences are paired, with 95 % intervals.",
        _beside_baselines(result, names),
        "",
        *_verdict_lines({names[name]: found for name, found in result["against"].items()}),
        _outcome_line(result),
    ]
    return "\n".join(lines)


def _verdict_lines(by_rival: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return [f"Verdict: {verdict_in_words(found, rival)}." for rival, found in by_rival.items()]


def _outcome_line(result: dict[str, Any]) -> str:
    gate = f"it failed the gate: {'; '.join(result['gate_failures'])}" if result["gate_failures"] else ""
    outcome = result.get("outcome", "registered")
    return f"Version {result['version']}: {outcome if gate in outcome else f'{outcome}. But {gate}'}."


def _beside_baselines(result: dict[str, Any], names: Mapping[str, str]) -> str:
    metrics = result["metrics"]
    rows = [["", *_WEIGHED.values()], ["this model", *(_value(figure, metrics.get(figure)) for figure in _WEIGHED)]]
    for name, found in result["against"].items():
        rows.append([names[name], *(_value(figure, metrics[name].get(figure)) for figure in _WEIGHED)])
        rows.append(["  difference", *(_estimate(figure, found["differences"].get(figure)) for figure in _WEIGHED)])
    return aligned(rows)
