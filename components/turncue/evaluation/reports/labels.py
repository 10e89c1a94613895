"""Events as labels for Audacity and Praat."""

from collections.abc import Callable, Sequence
from pathlib import Path

from turncue.core.errors import TurncueError
from turncue.streaming.events import CLOSERS, Event

Writer = Callable[[Sequence[Event], float], str]


def writer_for(path: Path) -> Writer:
    try:
        return {".txt": _audacity, ".textgrid": _praat}[path.suffix.lower()]
    except KeyError:
        raise TurncueError(f"{path}: labels go in a .txt file for Audacity, or a .TextGrid for Praat") from None


def _name(event: Event) -> str:
    return event.type + (f" ({event.reason})" if event.reason else "")


def _speech(events: Sequence[Event]) -> list[tuple[float, float, str]]:
    return [(event.start, event.end, f"turn {event.turn}") for event in events if event.type in CLOSERS]


def _audacity(events: Sequence[Event], _duration: float) -> str:
    labels = _speech(events) + [(event.time, event.time, _name(event)) for event in events]
    return "".join(f"{start:.6f}\t{end:.6f}\t{text}\n" for start, end, text in sorted(labels, key=lambda one: one[0]))


def _praat(events: Sequence[Event], duration: float) -> str:
    """Its intervals must cover the whole recording, and no two of its points may share a time."""
    intervals, reached, points = [], 0.0, dict[float, list[str]]()
    for start, end, text in [*_speech(events), (duration, duration, "")]:
        intervals += [(a, b, label) for a, b, label in ((reached, start, ""), (start, end, text)) if a < b]
        reached = end
    for event in events:
        points.setdefault(event.time, []).append(_name(event))
    extent = ["xmin = 0", f"xmax = {duration}"]
    lines = [
        'File type = "ooTextFile"',
        'Object class = "TextGrid"',
        "",
        *extent,
        "tiers? <exists>",
        "size = 2",
        "item []:",
    ]
    lines += ["item [1]:", 'class = "IntervalTier"', 'name = "speech"', *extent, f"intervals: size = {len(intervals)}"]
    for number, (start, end, text) in enumerate(intervals, 1):
        lines += [f"intervals [{number}]:", f"xmin = {start}", f"xmax = {end}", f'text = "{text}"']
    lines += ["item [2]:", 'class = "TextTier"', 'name = "events"', *extent, f"points: size = {len(points)}"]
    for number, (time, names) in enumerate(points.items(), 1):
        lines += [f"points [{number}]:", f"number = {time}", f'mark = "{", ".join(names)}"']
    return "\n".join(lines) + "\n"
