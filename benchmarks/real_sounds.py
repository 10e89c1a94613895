"""What gets an answer, and what stops the agent, on real recordings: python benchmarks/real_sounds.py CORPORA DATA

CORPORA is what caller_corpora.py and echo_residue.py wrote. DATA holds the tables under `noise/` and `speech/`.
"""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import soundfile
import typer

from turncue import Detector
from turncue.audio.effects import at_level, coloured_noise, far_field, room_tone, synthetic_room
from turncue.core.clock import Samples, to_samples
from turncue.corpus.pools import talk_pools
from turncue.corpus.schema import Label, Row, read_rows
from turncue.turnfsm.data.augmentations import hides_talk
from turncue.turnfsm.data.pauses import in_a_row

_BEFORE_S, _AFTER_S, _BATCH = 1.0, 3.2, 32
_GAP_S = (0.2, 0.6)
_STRETCH_S = 0.5  # a shorter one is often a breath or a hum
_SIMULATED, _SIMULATED_S, _LEVEL_DB, _SNR_DB, _WET = 200, (0.5, 1.5), (-50, -25), (8, 30), (1, 4)


class Trial(NamedTuple):
    name: str
    clips: list[Samples]
    over_the_agent: bool


def _decoded(audio: dict[str, bytes]) -> Samples:
    return soundfile.read(io.BytesIO(audio["bytes"]), dtype="float32")[0]


def _noises(data: Path, name: str, split: str) -> list[Samples]:
    table = pq.read_table(data / "noise" / f"{name}.parquet", filters=[("split", "=", split)])
    return list(map(_decoded, table["audio"].to_pylist()))


def _distant_stretches(data: Path) -> Iterator[Samples]:
    """Each speaker's stretches in meetings, as the table's microphone heard them."""
    for record in pq.read_table(data / "speech/ami_excerpts.parquet").to_pylist():
        samples = _decoded(record["audio"])
        for turn in record["turns"]:
            if turn["end"] - turn["start"] >= _STRETCH_S:
                yield samples[to_samples(turn["start"]) : to_samples(turn["end"])]


def _simulated_stretches(data: Path) -> Iterator[Samples]:
    """The meetings have no dev split. These are the starts of unscripted utterances across a room, some overlapping."""
    rng, starts = np.random.default_rng(0), list[Samples]()
    for record in pq.read_table(data / "speech/narratives.parquet").to_pylist():
        samples, longest_s = _decoded(record["audio"]), _SIMULATED_S[1]
        spoken = [one["start"] for one in record["utterances"] if one["end"] - one["start"] > longest_s]
        starts += [samples[to_samples(start) :][: to_samples(longest_s)].copy() for start in spoken]
    for _ in range(_SIMULATED):
        size, talkers = to_samples(rng.uniform(*_SIMULATED_S)), rng.integers(len(starts), size=rng.choice([1, 1, 2]))
        talk = np.sum([at_level(np.resize(starts[index], size), 0) for index in talkers], axis=0)
        heard = at_level(far_field(rng, talk, synthetic_room(rng), rng.uniform(*_WET)), 0)
        yield at_level(heard + at_level(coloured_noise(rng, size, 1), -rng.uniform(*_SNR_DB)), rng.uniform(*_LEVEL_DB))


def _threes(acknowledgements: Sequence[Row]) -> Iterator[Row]:
    by_speaker, rng = defaultdict(list), np.random.default_rng(0)
    for row in acknowledgements:
        by_speaker[row.speaker].append(row)
    for row in acknowledgements:
        yield in_a_row([row, *Random(row.id).choices(by_speaker[row.speaker], k=2)], _GAP_S, rng)


def trials(corpora: Path, data: Path, split: str) -> Iterator[Trial]:
    def heard(rows: Sequence[Row] | Iterator[Row]) -> list[Samples]:
        return [row.samples() for row in rows]

    rows = [row for file in sorted(corpora.glob("*.parquet")) for row in read_rows(file) if row.split == split]
    talk, coughs = talk_pools(rows), _noises(data, "coughs", split)
    words = [row for row in rows if row.source == "commands"]
    acknowledgements = [row for row in talk["backchannel"] if row.source == "getgoing" or row.text == "yes"]
    yield Trial("one-word answers", heard(words), False)
    yield Trial("distant speech", list((_distant_stretches if split == "test" else _simulated_stretches)(data)), False)
    noises = _noises(data, "household", split) + _noises(data, "music", split)
    yield Trial("household noise and music", noises, False)
    yield Trial("those of them with faint talk", list(filter(hides_talk, noises)), False)
    yield Trial("coughs", coughs, False)
    yield Trial("requests", heard([row for row in talk["request"] if row.source != "commands"]), True)
    yield Trial('"stop" and "no"', heard([row for row in words if row.text in ("stop", "no")]), True)
    yield Trial("acknowledgements", heard(acknowledgements), True)
    yield Trial("three in a row", heard(_threes(acknowledgements)), True)
    yield Trial("coughs", coughs, True)
    yield Trial("left-over echo", heard([row for row in rows if row.label is Label.NOT_ADDRESSED]), True)


def _reactions(detector: Detector, clips: Sequence[Samples], over_the_agent: bool) -> int:
    streams, audio, rng = [detector.stream() for _ in clips], [], np.random.default_rng(0)
    for stream, clip in zip(streams, clips, strict=True):
        stream.playback = over_the_agent
        before, after = (room_tone(rng, clip, to_samples(seconds)) for seconds in (_BEFORE_S, _AFTER_S))
        audio.append(np.concatenate([before, clip, after]))
    wanted = "interrupt" if over_the_agent else "turn_end"
    found = sum(any(event.type == wanted for event in events) for events in detector.push_many(streams, audio))
    for stream in streams:
        stream.abandon()
    return found


def main(
    corpora: Path,
    data: Path,
    model: str | None = None,
    split: Annotated[str, typer.Option(help="Choose on dev.")] = "test",
) -> None:
    detector = Detector.load(model)
    for name, clips, over_the_agent in trials(corpora, data, split):
        batches = (clips[first : first + _BATCH] for first in range(0, len(clips), _BATCH))
        found = sum(_reactions(detector, batch, over_the_agent) for batch in batches)
        outcome = "stop the agent" if over_the_agent else "get turn_end"
        print(f"{name}: {found} of {len(clips)} {outcome} ({found / len(clips):.1%})", flush=True)


if __name__ == "__main__":
    typer.run(main)
