"""Finds, replays and forgets among many captured calls: python benchmarks/captured_calls.py [CALLS] [s3://BUCKET/EMPTY]

Each caller has five. The hundred newest calls are whole. The rest are never opened, and have only their names.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from processes import TURNCUE
from turncue import bundle
from turncue.audio.pcm import to_int16
from turncue.corpus.captures import CaptureName, Live, encode_call
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import arrow_schema, read_rows
from turncue_flows.core.threads import on_threads
from turncue_flows.storage import versioning
from turncue_flows.storage.places import Place
from turncue_flows.storage.workdir import Workdir

_WHOLE_CALLS, _CALLS_PER_CALLER, _TURNS_PER_CALL, _CALLS_PER_SHARD = 100, 5, 10, 200


def _capture(place: Place, count: int) -> list[CaptureName]:
    rows = list(read_rows(min(sample_corpus().glob("*.parquet"))))[:_TURNS_PER_CALL]
    audio = to_int16(np.concatenate([np.pad(row.samples(), (0, 32000)) for row in rows]))
    digest, now = bundle.digest(bundle.resolve(None) / bundle.MANIFEST), time.time()

    def store(number: int) -> CaptureName:
        live = Live(
            call_id=f"call {number}",
            caller_id=f"caller {number % (count // _CALLS_PER_CALLER)}",
            started=now - 20 * number,
            model_ref=bundle.BUNDLED,
            model_digest=digest,
            ending="closed",
            troubles=["cutoff"] * (number % 2),
        )
        name = CaptureName.new(live)
        place.write(name.text, encode_call(audio, 16000, [], "bundled", live) if number < _WHOLE_CALLS else b"")
        return name

    return on_threads(store, range(count))


def _add_dataset(names: list[CaptureName], workdir: Workdir) -> None:
    """Of every call's turns, without their audio, which is read only in the shards that must change."""
    (folder := workdir.root / "dataset").mkdir()
    for first in range(0, len(names), _CALLS_PER_SHARD):
        rows = [
            {"id": f"{name.text}@{turn}.00", "recording": name.text, "speaker": name.caller_key, "split": "train"}
            for name in names[first : first + _CALLS_PER_SHARD]
            for turn in range(_TURNS_PER_CALL)
        ]
        pq.write_table(pa.Table.from_pylist(rows, arrow_schema()), folder / f"train-{first:06d}.parquet")
    versioning.add(folder, workdir.datasets, None)


def main(count: int, location: str | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        place, workdir = Place.at(location or f"{scratch}/calls"), Workdir(Path(scratch, "work"))
        workdir.create()
        workdir.note_capture_place(place.location)
        _add_dataset(_capture(place, count), workdir)
        for command in (
            ["calls"],
            ["calls", "--trouble", "cutoff", "--since", "1d"],
            ["calls", "--call", "call 7"],
            ["replay", "call 7"],
            ["forget", "--caller", "caller 7", "--yes"],
        ):
            with subprocess.Popen(
                [*TURNCUE, *command, "--workdir", workdir.root], stdout=subprocess.DEVNULL
            ) as process:
                _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            print(
                f"{' '.join(command)}: {usage.ru_utime + usage.ru_stime:.1f} CPU s",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000, sys.argv[2] if sys.argv[2:] else None)
