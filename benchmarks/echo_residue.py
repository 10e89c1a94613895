"""What WebRTC's canceller leaves of the agent's echo: python benchmarks/echo_residue.py SPEECH OUT SPLIT COUNT

Each clip of the SPEECH table is played through a simulated loudspeaker and room, which change once on the way, as when
the phone is moved. The canceller is real. It needs the `livekit` extra.
"""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import soundfile
from livekit import rtc
from numpy.random import Generator

from turncue.audio import effects
from turncue.audio.pcm import to_float, to_int16
from turncue.audio.spans import LEVEL_FRAME_S, levels_db, merge, runs
from turncue.core.clock import SAMPLE_RATE, Samples, to_samples
from turncue.corpus.schema import Interval, Label, Row, flac_audio, intervals, write_rows

_FRAME, _PLAYED_S, _KEPT_S = SAMPLE_RATE // 100, 6, 3
_AUDIBLE_DB, _RANGE_DB, _SAME_BURST_S = -50, 25, 0.3
_SPLITS = ("train", "train", "train", "dev", "test")


def _echo_of(played: Samples, rng: Generator) -> Samples:
    def through_a_room() -> Samples:
        heard = effects.reverberate(driven, effects.synthetic_room(rng), rng.uniform(0.2, 2))
        return effects.at_level(heard, level_db)

    driven, level_db = effects.loudspeaker(rng, played), rng.uniform(-30, -14)
    moved = int(rng.integers(len(played)))
    echo = np.concatenate([through_a_room()[:moved], through_a_room()[moved:]])
    delayed = np.pad(echo, (to_samples(rng.uniform(0.02, 0.3)), 0))[: len(played)]
    return delayed + effects.at_level(effects.coloured_noise(rng, len(played), 1), rng.uniform(-70, -55))


def _cancelled(played: Samples, heard: Samples, rng: Generator) -> Samples:
    canceller = rtc.AudioProcessingModule(
        echo_cancellation=True, high_pass_filter=True, noise_suppression=bool(rng.random() < 0.5)
    )
    left = []
    for pair in zip(to_int16(played).reshape(-1, _FRAME), to_int16(heard).reshape(-1, _FRAME), strict=True):
        far, near = (rtc.AudioFrame(bytearray(frame.tobytes()), SAMPLE_RATE, 1, _FRAME) for frame in pair)
        canceller.process_reverse_stream(far)
        canceller.process_stream(near)
        left.append(np.array(near.data, np.int16))
    return to_float(np.concatenate(left))


def residues(speech: Path, split: str) -> Iterator[Row]:
    """The seconds around the loudest leak. Most echoes leave nothing audible, and give no row."""
    records = pq.read_table(speech, columns=["id", "audio", "speaker"]).to_pylist()
    speakers = sorted({record["speaker"] for record in records})
    records = [one for one in records if _SPLITS[speakers.index(one["speaker"]) % len(_SPLITS)] == split]
    rng = np.random.default_rng(_SPLITS.index(split))
    while True:
        record = records[rng.integers(len(records))]
        voice = soundfile.read(io.BytesIO(record["audio"]["bytes"]), dtype="float32")[0]
        played = effects.at_level(np.resize(voice, to_samples(_PLAYED_S)), -22)
        left = _cancelled(played, _echo_of(played, rng), rng)
        first = np.clip(np.abs(left).argmax() - to_samples(1), 0, to_samples(_PLAYED_S - _KEPT_S))
        levels = levels_db(left := left[first:][: to_samples(_KEPT_S)])
        if bursts := merge(runs(levels > max(_AUDIBLE_DB, levels.max() - _RANGE_DB), LEVEL_FRAME_S), _SAME_BURST_S):
            yield Row(
                id=f"{record['id']}-{rng.integers(10**6)}",
                audio=flac_audio(left),
                duration=_KEPT_S,
                speech=intervals(bursts),
                playback=[Interval(start=0, end=_KEPT_S)],
                label=Label.NOT_ADDRESSED,
                label_by="rule",
                label_how="only the agent spoke",
                speaker=record["speaker"],
                source="echo_residue",
                split=split,
            )


if __name__ == "__main__":
    rows = residues(Path(sys.argv[1]), sys.argv[3])
    write_rows((next(rows) for _ in range(int(sys.argv[4]))), Path(sys.argv[2]))
