"""An evaluation as one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import soundfile
from matplotlib.figure import Figure

from turncue.clock import SAMPLE_RATE, step_ends, to_samples
from turncue.corpus.schema import Row
from turncue.evaluation import report as reports
from turncue.evaluation.mistakes import Mistake, worst_mistakes
from turncue.evaluation.traces import Trace
from turncue.evaluation.wording import MAIN, value_and_interval
from turncue.pictures.plot import BLUE, GREEN, GREY, ORANGE, envelope
from turncue.streaming.policy import Policy

_SYSTEMS = {
    reports.MODEL: ("turncue", GREEN),
    reports.BEFORE: ("Before training", BLUE),
    reports.PEER: ("Smart Turn", ORANGE),
    reports.TIMER: ("Silence timer", GREY),
}
_TITLES = {
    "cutoffs_at_300ms": "Cut off, best settings for 300 ms",
    "cutoffs_at_600ms": "Cut off, best settings for 600 ms",
    "latency_s_at_5pct": "Wait, best settings for 5 % cut off",
    "latency_s_at_10pct": "Wait, best settings for 10 % cut off",
    "cutoffs": "Pauses cut off",
    "turns_ended": "Turns ended",
    "mean_wait_s": "Mean wait",
    "noise_accepted": "Noises accepted",
}
_HEARD_BEFORE_S, _HEARD_AFTER_S = 8, 3


def report_page(
    model: str, report: reports.Report, traces: Sequence[Trace], policy: Policy, rows: Iterable[Row], clips: int
) -> str:
    """`rows` holds the audio, of which `clips` mistakes are put in the page."""
    mistakes = worst_mistakes(traces, reports.MODEL, policy, clips)
    wanted = {(mistake.trace.clip.source, mistake.trace.clip.id) for mistake in mistakes}
    found = {(row.source, row.id): row for row in (rows if wanted else ()) if (row.source, row.id) in wanted}
    systems = [system for system in _SYSTEMS if system in report["all"]["systems"]]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8")).render(
        model=model,
        report=report,
        systems={system: _SYSTEMS[system] for system in systems},
        titles=_TITLES,
        main=MAIN,
        shown=value_and_interval,
        curves=_curves(traces, systems),
        mistakes=[_told(one, found[one.trace.clip.source, one.trace.clip.id]) for one in mistakes],
    )


def _curves(traces: Sequence[Trace], systems: Sequence[str]) -> str | None:
    fronts = {system: front for system in systems if (front := reports.frontier(traces, system)) is not None}
    if not fronts:
        return None
    figure = Figure(figsize=(7, 4), layout="constrained")
    axis = figure.subplots()
    for system, (latency_s, cutoffs) in fronts.items():
        title, colour = _SYSTEMS[system]
        axis.step(1000 * latency_s, 100 * cutoffs, where="post", color=colour, label=title, linewidth=2)
    axis.set(xlim=(200, 1200), ylim=(0, None), xlabel="Mean wait at the end of a turn, ms", ylabel="Pauses cut off, %")
    axis.grid(alpha=0.25)
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False)
    return _image(figure, "svg")


def _told(mistake: Mistake, row: Row) -> dict[str, Any]:
    trace, first = mistake.trace, max(0.0, min(mistake.time, row.duration) - _HEARD_BEFORE_S)
    samples = row.samples()[to_samples(first) : to_samples(mistake.time + _HEARD_AFTER_S)]
    soundfile.write(sound := io.BytesIO(), samples, SAMPLE_RATE, format="MP3")
    figure = Figure(figsize=(5, 1.15), layout="constrained")
    axis, (times, peaks) = figure.subplots(), envelope([samples], SAMPLE_RATE)
    heights, steps = 0.5 * peaks / max(peaks.max(), 1e-4), step_ends(len(trace.beliefs[reports.MODEL]))
    axis.fill_between(times, 0.5 - heights, 0.5 + heights, color="#9aa6b5", linewidth=0)
    axis.plot(steps - first, trace.p_end_at(reports.MODEL, steps), color=GREEN)
    axis.axvline(mistake.time - first, color=ORANGE)
    axis.set(xlim=(0, np.max([times[-1], mistake.time - first + 0.3])), ylim=(-0.05, 1.05), yticks=[])
    axis.spines[["top", "right", "left"]].set_visible(False)
    return {
        "kind": mistake.kind,
        "time": mistake.time,
        "row": row,
        "audio": _data("audio/mpeg", sound),
        "picture": _image(figure, "png"),
    }


def _image(figure: Figure, kind: str) -> str:
    figure.savefig(file := io.BytesIO(), format=kind, dpi=150)
    return _data("image/svg+xml" if kind == "svg" else f"image/{kind}", file)


def _data(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"
