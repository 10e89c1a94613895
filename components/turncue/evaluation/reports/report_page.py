"""An evaluation as one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import soundfile
from matplotlib.figure import Figure

from turncue.audio.envelope import Envelope
from turncue.bundle.policy import Eagerness, Policy
from turncue.core.clock import SAMPLE_RATE, Samples, step_ends, to_samples
from turncue.core.errors import TurncueError
from turncue.corpus.schema import Row
from turncue.evaluation.metrics.mistakes import Mistake, mistakes_by_kind, worst_mistakes
from turncue.evaluation.metrics.wording import MAIN, value_and_interval
from turncue.evaluation.reports import report as reports
from turncue.evaluation.reports.plot import BLUE, GREEN, GREY, ORANGE
from turncue.evaluation.reports.verdict import verdicts
from turncue.evaluation.traces import Trace, fingerprint, with_room_tone

_SYSTEMS = {
    reports.MODEL: ("turncue", GREEN),
    reports.BEFORE: ("Before training", BLUE),
    reports.SMART_TURN: ("Smart Turn", ORANGE),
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
_SHOWN_BEFORE_S, _SHOWN_AFTER_S = 8, 3


def report_page(
    model: str,
    report: reports.Report,
    traces: Sequence[Trace],
    policy: Policy,
    rows: Iterable[Row],
    clips: int,
    *,
    eagerness: Eagerness = "medium",
    names: Mapping[str, str] = {},
) -> str:
    """`policy` is the model's at `eagerness`. `rows` holds the audio, of which `clips` mistakes are put in the page."""
    by_kind = mistakes_by_kind(traces, reports.MODEL, policy)
    worst = worst_mistakes(by_kind, clips)
    own_rows = _rows_of(worst, rows)
    systems = {
        system: (names.get(system, title), colour)
        for system, (title, colour) in _SYSTEMS.items()
        if system in report["all"]["systems"]
    }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8")).render(
        model=model,
        eagerness=eagerness,
        report=report,
        verdicts=verdicts(report, names),
        systems=systems,
        titles=_TITLES,
        main=MAIN,
        shown=value_and_interval,
        curves=_curves(traces, systems),
        mistake_counts={kind: len(by_kind[kind]) for kind in sorted(by_kind)},
        excerpts=[_excerpt(mistake, own_rows[mistake.trace.clip.fingerprint]) for mistake in worst],
    )


def _rows_of(mistakes: Sequence[Mistake], rows: Iterable[Row]) -> dict[str, Row]:
    """By fingerprint. Reading stops as soon as all are found."""
    missing = {mistake.trace.clip.fingerprint: mistake.trace.clip for mistake in mistakes}
    found, remaining = {}, iter(rows)
    while missing:
        if (row := next(remaining, None)) is None:
            clip = next(iter(missing.values()))
            raise TurncueError(f"{clip.source} id {clip.id} has changed since it was scored, so no report was written")
        if missing.pop(key := fingerprint(row), None):
            found[key] = row
    return found


def _curves(traces: Sequence[Trace], systems: Mapping[str, tuple[str, str]]) -> str | None:
    fronts = {system: front for system in systems if (front := reports.frontier(traces, system)) is not None}
    if not fronts:
        return None
    figure = Figure(figsize=(7, 4), layout="constrained")
    axis = figure.subplots()
    for system, (latency_s, cutoffs) in fronts.items():
        title, colour = systems[system]
        axis.step(1000 * latency_s, 100 * cutoffs, where="post", color=colour, label=title, linewidth=2)
    axis.set(xlim=(200, 1200), ylim=(0, None), xlabel="Mean wait at the end of a turn, ms", ylabel="Pauses cut off, %")
    axis.grid(alpha=0.25)
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False)
    return _image(figure)


def _excerpt(mistake: Mistake, row: Row) -> dict[str, Any]:
    """The audio runs from the clip's start, so that the player, the picture and the caption share the clip's clock."""
    clip = mistake.trace.clip
    samples = with_room_tone(clip, row.samples())[: to_samples(mistake.time + _SHOWN_AFTER_S)]
    soundfile.write(sound := io.BytesIO(), samples, SAMPLE_RATE, format="MP3")
    first_s = max(0.0, mistake.time - _SHOWN_BEFORE_S)
    return {
        "kind": mistake.kind,
        "time": mistake.time,
        "clip": clip,
        "text": row.text,
        "audio": _data("audio/mpeg", sound) + (f"#t={first_s:.2f}" if first_s else ""),
        "picture": _picture(mistake, samples, first_s),
    }


def _picture(mistake: Mistake, samples: Samples, first_s: float) -> str:
    figure = Figure(figsize=(4, 1.15), layout="constrained")
    axis, envelope = figure.subplots(), Envelope(SAMPLE_RATE)
    list(envelope.measuring([samples[to_samples(first_s) :]]))
    times, peaks = envelope.levels()
    heights, steps = 0.5 * peaks / max(peaks.max(), 1e-4), step_ends(len(mistake.trace.probabilities[reports.MODEL]))
    axis.fill_between(first_s + times, 0.5 - heights, 0.5 + heights, color="#9aa6b5", linewidth=0, rasterized=True)
    axis.plot(steps, mistake.trace.p_end_at(reports.MODEL, steps), color=GREEN)
    axis.axvline(mistake.time, color=ORANGE)
    axis.set(xlim=(first_s, max(first_s + times[-1], mistake.time + 0.3)), ylim=(-0.05, 1.05), yticks=[])
    axis.locator_params("x", nbins=6, integer=True)
    axis.xaxis.set_major_formatter("{x:g} s")
    axis.spines[["top", "right", "left"]].set_visible(False)
    return _image(figure)


def _image(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="svg", dpi=200)
    return _data("image/svg+xml", file)


def _data(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"
