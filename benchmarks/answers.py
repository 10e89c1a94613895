"""Calibrates a bundle's policy for each kind of expected answer on dev rows, and measures what `expect` changes."""

from pathlib import Path
from typing import Annotated, get_args

import numpy as np
import typer

from answer_sets import answer_sets
from turncue import Detector, Event
from turncue.bundle import resolve
from turncue.bundle.policy import Expect
from turncue.corpus.schema import Row
from turncue.evaluation.answers import QUICK_S, calibrate_answer, is_cut_off, wait_of
from turncue.evaluation.traces import Clip, trace, with_room_tone

_MODEL, _BATCH = "model", 32
app = typer.Typer(help=__doc__)


@app.command()
def calibrate(data: Path, bundle: Path) -> None:
    """Rewrites `answers` in the bundle's model.json."""
    detector = Detector.load(bundle)
    sets = [(one, list(trace(one.rows, {_MODEL: detector}))) for one in answer_sets(data, "dev") if one.rows[0].spans]
    answers = {}
    for kind in get_args(Expect):
        # A kind's first set is its typical answers. Dictation has few rows, so its kinds share their pauses.
        typical, turns = next((one, traces) for one, traces in sets if one.expect == kind)
        related = [
            traces
            for one, traces in sets
            if one is not typical and (one.expect == kind or one.name == typical.name == "dictation")
        ]
        others = [one for traces in related for one in traces]
        answers[kind] = calibrate_answer(kind, turns, others, _MODEL, detector.manifest.thresholds["medium"])
        print(kind, answers[kind], flush=True)
    detector.manifest.model_copy(update={"answers": answers}).write(resolve(bundle))


@app.command()
def measure(
    data: Path, model: str | None = None, split: Annotated[str, typer.Option(help="Choose on dev.")] = "test"
) -> None:
    """Through real streams at medium eagerness, with `expect` and without."""
    detector = Detector.load(model)
    for name, kind, rows in answer_sets(data, split):
        for expect in (None, kind):
            delays = [
                each
                for first in range(0, len(rows), _BATCH)
                for each in _delays(detector, rows[first:][:_BATCH], expect)
            ]
            print(f"{name} ({kind}), expect={expect}: {_summary(delays, bool(rows[0].spans))}", flush=True)


def _delays(detector: Detector, rows: list[Row], expect: Expect | None) -> list[list[float]]:
    """For each row, from the end of its speech to each `turn_end`."""
    clips = [Clip.of(row, row.samples()) for row in rows]
    streams = [detector.stream(expect=expect) for _ in rows]
    audio = [with_room_tone(clip, row.samples()) for clip, row in zip(clips, rows, strict=True)]
    return [
        [event.time - clip.end for event in events if isinstance(event, Event) and event.type == "turn_end"]
        for clip, events in zip(clips, detector.push_many(streams, audio), strict=True)
    ]


def _summary(delays: list[list[float]], is_speech: bool) -> str:
    if not is_speech:
        return f"{sum(map(bool, delays))} of {len(delays)} taken for a turn"
    waits = np.array([wait_of(each) for each in delays if not is_cut_off(each)] or [np.nan])
    return (
        f"{sum(map(is_cut_off, delays))} of {len(delays)} cut off, {delays.count([])} never ended; the uncut wait "
        f"{waits.mean():.3f} s on average, {waits.max():.2f} at most, {np.sum(waits <= QUICK_S)} within {QUICK_S} s"
    )


if __name__ == "__main__":
    app()
