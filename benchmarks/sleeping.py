"""What sleeping through silence changes: the same clips with the bundled model's gate, and hearing every step."""

import io
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow.parquet as pq
import soundfile
import typer

from turncue import Detector
from turncue.audio.effects import room_tone
from turncue.core.clock import Samples, to_samples

_BEFORE_S, _AFTER_S, _BATCH = 1.5, 2.75, 64
# The gain in dB, whether the agent is speaking, and the events to compare.
_CONDITIONS = {
    "as recorded": (0, False, ("turn_start", "turn_end")),
    "20 dB quieter": (-20, False, ("turn_start", "turn_end")),
    "over the agent": (0, True, ("interrupt",)),
}


def in_room_tone(table: Path, split: str) -> list[Samples]:
    rng, calls = np.random.default_rng(0), []
    for cell in pq.read_table(table, filters=[("split", "=", split)])["audio"]:
        clip = soundfile.read(io.BytesIO(cell["bytes"].as_py()), dtype="float32")[0]
        before, after = (room_tone(rng, clip, to_samples(seconds)) for seconds in (_BEFORE_S, _AFTER_S))
        calls.append(np.concatenate([before, clip, after]))
    return calls


def first_times(detector: Detector, calls: list[Samples], playback: bool, kinds: tuple[str, ...]) -> np.ndarray:
    """For each kind of event and each call, when it first came, or NaN."""
    times = []
    for first in range(0, len(calls), _BATCH):
        batch = calls[first : first + _BATCH]
        streams = [detector.stream() for _ in batch]
        for stream in streams:
            stream.playback = playback
        for events in detector.push_many(streams, batch):
            times.append([next((event.time for event in events if event.type == kind), np.nan) for kind in kinds])
    return np.array(times).T


def compared(asleep: np.ndarray, awake: np.ndarray) -> str:
    shift_ms = 1000 * (asleep - awake)[~np.isnan(asleep + awake)]
    lost, gained = np.sum(np.isnan(asleep) & ~np.isnan(awake)), np.sum(~np.isnan(asleep) & np.isnan(awake))
    return (
        f"in both {len(shift_ms)}, lost {lost}, gained {gained}; mean shift {shift_ms.mean():+.0f} ms, "
        f"median {np.median(shift_ms):+.0f}; later {np.mean(shift_ms > 1):.0%}, earlier {np.mean(shift_ms < -1):.0%}"
    )


def main(tables: list[Path], split: Annotated[str, typer.Option(help="Choose settings on dev.")] = "test") -> None:
    sleeping = Detector.load()
    sleepless = Detector(sleeping.engine, sleeping.manifest.model_copy(update={"sleep": None}), reach_steps=None)
    calls = [call for table in tables for call in in_room_tone(table, split)]
    print(f"{len(calls)} clips")
    for condition, (gain_db, playback, kinds) in _CONDITIONS.items():
        heard = [call * np.float32(10 ** (gain_db / 20)) for call in calls]
        asleep, awake = (first_times(detector, heard, playback, kinds) for detector in (sleeping, sleepless))
        for kind, *times in zip(kinds, asleep, awake, strict=True):
            print(f"{condition}, {kind}: {compared(*times)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
