"""A recording with its turns, decisions and probabilities."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from unicodedata import category

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from turncue.audio.envelope import PEAK_S
from turncue.core.clock import Span
from turncue.core.errors import TurncueError
from turncue.streaming.events import CLOSERS, Event, Frame

GREEN, BLUE, ORANGE, GREY = "#1a9a6c", "#2874c9", "#d9531e", "#7d8896"
_MARKS = {"turn_end": GREEN, "interrupt": ORANGE, "backchannel": "#9461d6", "turn_rejected": GREY}
_CURVES = {"p_speech": GREY, "p_end": GREEN, "p_interrupt": ORANGE}
_PLAYBACK = "#e39b1b"
_ROW_S, _MAX_ROWS, _POINTS_IN_A_ROW = 30, 20, 3000


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise TurncueError(f"{path}: a plot is a .png, .svg or .pdf file")


def save_plot(
    path: Path,
    title: str,
    levels: tuple[np.ndarray, np.ndarray],
    outputs: Sequence[Event | Frame],
    playback: Sequence[Span],
    live: Sequence[Event] = (),
) -> None:
    """A long recording is cut into rows. `live` are the events of a call that `outputs` replay, to draw beside them."""
    start, duration = levels[0][0], levels[0][-1] + PEAK_S - levels[0][0]
    rows = min(_MAX_ROWS, math.ceil(duration / _ROW_S))
    figure = Figure(figsize=(13, 1.0 + (2.6 if rows == 1 else 1.9) * rows), layout="constrained")
    axes = figure.subplots(2 * rows, height_ratios=[1.3, 1] * rows).reshape(rows, 2)
    for row, (above, below) in enumerate(axes):
        shown = (start + duration * row / rows, start + duration * (row + 1) / rows)
        _draw_sound(above, shown, levels, [output for output in outputs if isinstance(output, Event)], playback)
        for name, colour in _MARKS.items():
            at = [event.time for event in live if event.type == name and shown[0] <= event.time <= shown[1]]
            above.plot(at, [-1.05] * len(at), "^", color=colour, markerfacecolor="white", markeredgewidth=1.5)
        frames = [one for one in outputs if isinstance(one, Frame) and shown[0] - 0.1 <= one.time <= shown[1] + 0.1]
        for name, colour in _CURVES.items():
            values = [getattr(frame.beliefs, name) for frame in frames]
            below.plot([frame.time for frame in frames], values, color=colour, linewidth=1.8 if name == "p_end" else 1)
        below.set(xlim=shown, ylim=(-0.05, 1.05), yticks=[0, 1])
        below.spines[["top", "right"]].set_visible(False)
    axes[-1, 1].set_xlabel("seconds")
    kinds = {output.type for output in (*outputs, *live)}
    legend: list[Artist] = [Patch(color=BLUE, alpha=0.15, label="a turn's speech")]
    if playback:
        legend.append(Patch(color=_PLAYBACK, label="agent speaks"))
    legend += [
        Line2D([], [], color=colour, marker="v", linestyle="", label=name)
        for name, colour in _MARKS.items()
        if name in kinds
    ]
    if live:
        legend.append(Line2D([], [], color=GREY, marker="^", markerfacecolor="white", linestyle="", label="live call"))
    legend += [Line2D([], [], color=colour, label=name) for name, colour in _CURVES.items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    # A file's name may hold bytes that are not UTF-8, which no font can draw, or controls, which SVG forbids.
    title = "".join("\N{REPLACEMENT CHARACTER}" if category(letter) in ("Cs", "Cc") else letter for letter in title)
    figure.suptitle(title, x=0.01, ha="left", parse_math=False)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about letters that its font lacks
        figure.savefig(path, dpi=110)


def _draw_sound(
    axis: Axes, shown: Span, levels: tuple[np.ndarray, np.ndarray], events: Sequence[Event], playback: Sequence[Span]
) -> None:
    times, peaks = (values[slice(*levels[0].searchsorted(shown))] for values in levels)
    starts = np.arange(0, len(times), max(1, len(times) // _POINTS_IN_A_ROW))
    heights = np.maximum.reduceat(peaks, starts) / max(levels[1].max(), 0.01)
    axis.fill_between(times[starts], -heights, heights, color="#1c2430", linewidth=0.3)
    turns = [(event.start, event.end - event.start) for event in events if event.type in CLOSERS]
    axis.broken_barh(turns, (-1.05, 2.1), color=BLUE, alpha=0.15, linewidth=0)
    axis.broken_barh([(start, end - start) for start, end in playback], (-1.25, 0.12), color=_PLAYBACK)
    for name, colour in _MARKS.items():
        at = [event.time for event in events if event.type == name and shown[0] <= event.time <= shown[1]]
        axis.vlines(at, -1.05, 1.15, color=colour)
        axis.plot(at, [1.15] * len(at), "v", color=colour)
    axis.set(xlim=shown, ylim=(-1.3, 1.3))
    axis.set_axis_off()
