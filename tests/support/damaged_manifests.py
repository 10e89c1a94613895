"""Damages sample manifests and reads them, under a cap on memory and time. Prints how each ended, as JSON."""

import gzip
import io
import json
import random
import resource
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from turncue import TurncueError
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.readers.sides import with_user_channels
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Row, write_rows

MAX_BYTES, MAX_CPU_S = 2 * 2**30, 20
ODD = [None, "", -1, 0, 0.5, 1e308, 10**30, float("nan"), float("inf"), True, "1e99", "1,5", "\0", "\ud800", "a\nb"]
ODD += ["x" * 5000, "9" * 5000, "[" * 5000, [], [[]], [None], [[2, 1]], {}, {"path": 3}, {"array": "a"}, "..", "/", '"']
ODD += [{"array": [[1], 2], "sampling_rate": -1}, "incomplete", "eot", "<NONE>", "zzz", [{"start": "a"}]]
CLIP = {"audio": "a.wav", "id": "a", "text": "yes", "label": "complete", "speaker": "s", "language": "eng", "start": 0}
CLIP |= {"end": 0.2, "channel": 0, "split": "train", "sample_rate": 8000, "endpoint_bool": True, "intent_time": 0.1}
TIMED = {"speech": [[0, 0.1]], "words": [{"word": "a", "start": 0, "end": 0.1}], "silence_spans": [[0.1, 0.2]]}
PAUSE = {"audio_file": "a.wav", "pause_start": 0.1, "pause_end": 0.2, "label": "eot"}


def with_odd_value(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        (value := value.copy())[place] = with_odd_value(value[place], rng)
        return value
    return rng.choice(ODD)


def with_odd_bytes(data, rng):
    for _ in range(rng.randint(1, 4)):
        at, size = rng.randrange(len(data) + 1), rng.choice([1, 1, 4, 40])
        put = rng.choice([b"", rng.randbytes(size), data[at : at + size] * 3, bytes([rng.choice(b'",\t\n{[0')]) * size])
        data = data[:at] + put + data[at + size :]
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data


def as_lines(rows, delimiter=None):
    if not delimiter:
        return "\n".join(map(json.dumps, rows)).encode()
    cells = [rows[0], *(row.values() if isinstance(row, dict) else [row] for row in rows)]
    return "\n".join(delimiter.join(map(str, row)) for row in cells).encode(errors="replace")


def as_parquet(rows):
    file = io.BytesIO()
    try:
        pq.write_table(pa.Table.from_pylist(rows[-1:] * 2), file)
    except (pa.ArrowException, TypeError, ValueError, OverflowError, AttributeError):
        return b"PAR1"
    return file.getvalue()


def samples(folder):
    soundfile.write(wav := folder / "a.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 4000), 16000)
    recording = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": str(wav)}], "transforms": []}
    segment = {"id": "s", "recording_id": "r", "start": 0, "duration": 0.2, "channel": 0, "text": "yes"}
    segment |= {"alignment": {"word": [["yes", 0, 0.1]]}}
    cut = {"id": "c", "start": 0, "duration": 0.2, "channel": 0, "recording": recording, "type": "MonoCut"}
    return {
        "list.csv": (CLIP, lambda rows: as_lines(rows, ",")),
        "pauses.csv": (PAUSE, lambda rows: as_lines(rows, ",")),
        "list.tsv": (CLIP, lambda rows: as_lines(rows, "\t")),
        "list.jsonl": (CLIP | TIMED, as_lines),
        "paths.parquet": (CLIP | TIMED, as_parquet),
        "audio.parquet": (CLIP | {"audio": {"bytes": wav.read_bytes()[:1000], "path": None}, "end": None}, as_parquet),
        "cuts.jsonl": (cut | {"supervisions": [segment]}, as_lines),
        "cuts.jsonl.gz": (cut | {"supervisions": [segment]}, lambda rows: gzip.compress(as_lines(rows), mtime=0)),
    }


def ending(path):
    """`rows`, `bad rows` or `refused`, or else what went wrong."""
    said, rows, config = [], [], DataConfig()
    try:
        for batch in with_user_channels(find_batches([path], said.append), config):
            list(batch.files())
            for outcome in ingest(batch, config):
                (rows if isinstance(outcome, Row) else said).append(outcome)
        write_rows(rows, path.parent / ".rows")
        lines, ended = [f"{one.row}: {one.cause}" for one in said], "rows" if rows else "bad rows"
    except TurncueError as error:
        lines, ended = [str(error)], "refused"
    except Exception as error:
        return f"crashed: {error!r:.200}"
    if not (rows or lines) or any(len(line.splitlines()) != 1 or len(line) > 1500 for line in lines):
        return f"not one line: {lines!r:.200}"
    return ended


def main(folder, count):
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    endings, kinds = Counter(), list(samples(folder).items())
    for seed in range(count):
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_S)  # which ends the process
        rng, (name, (row, encoded)) = random.Random(seed), kinds[seed % len(kinds)]
        by_value = rng.random() < 0.6
        data = encoded([row, with_odd_value(row, rng)]) if by_value else with_odd_bytes(encoded([row, row]), rng)
        (path := folder / name).write_bytes(data)
        ended = ending(folder if rng.random() < 0.3 else path)
        endings[ended if ":" not in ended else f"seed {seed}, {name}: {ended}"] += 1
        path.unlink()
    print(json.dumps(endings))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
