"""Writes a synthetic corpus on Ray Data, five minutes to a shard."""

import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from turncue.core.errors import TurncueError
from turncue.corpus.schema import write_rows
from turncue.corpus.synthesis.scripts import MIX
from turncue.corpus.synthesis.speak import synthesise
from turncue.corpus.synthesis.texts import read_texts
from turncue.corpus.synthesis.voices import engine_of, load_voice
from turncue_flows.compute import cluster
from turncue_flows.compute.shards import Pool, Task
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.records import fingerprint
from turncue_flows.storage.workdir import Workdir

_SHARD_MINUTES = 5
_texts = cache(read_texts)  # once in each worker


def _write_shard(
    voices: list[str], texts: tuple[Path, ...], kinds: Sequence[str], minutes: float, seed: str, path: Path
) -> int:
    rows = list(synthesise(voices, _texts(texts), 60 * minutes, seed, kinds))
    write_rows(rows, path)
    return len(rows)


def write_corpus(
    folder: Path,
    voices: Sequence[str],
    *,
    texts: Sequence[Path],
    kinds: Sequence[str],
    minutes: float,
    seed: int,
    workdir: Workdir,
) -> int:
    """Returns the number of rows. The same command carries on where an interrupted one stopped."""
    if unknown := set(kinds) - set(MIX):
        raise TurncueError(f"{min(unknown)}: no such kind of turn; they are {', '.join(MIX)}")
    folder, paths = folder.absolute(), tuple(path.absolute() for path in texts)
    names = [str(Path(voice).absolute()) if engine_of(voice) == "kokoro" else voice for voice in voices]
    receipts = folder / f".{fingerprint([names, paths, kinds, minutes, seed])}"
    if folder.exists() and not receipts.exists() and any(folder.iterdir()):
        raise TurncueError(f"{folder}: is not empty")
    _texts(paths)
    for name in names:
        load_voice(name)
    receipts.mkdir(parents=True, exist_ok=True)
    workdir.create()
    sizes = [min(_SHARD_MINUTES, minutes - done) for done in range(0, math.ceil(minutes), _SHARD_MINUTES)]
    tasks = [
        Task(partial(_write_shard, names, paths, kinds, size, f"{seed}.{index}", folder / f"{index:05d}.parquet"))
        for index, size in enumerate(sizes)
    ]
    with cluster.connected(workdir.log):
        return sum(Pool("synth", receipts, Mirror(workdir.root), workdir.log).run(tasks))
