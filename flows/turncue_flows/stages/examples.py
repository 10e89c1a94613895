"""From the dataset to what training reads: augmented scenes, and the frozen encoder's features of them."""

import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from turncue.audio.pcm import to_int16
from turncue.clock import STEP_S, STEP_SAMPLES
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import Label, Row, read_rows
from turncue.device import Device, Precision
from turncue.training.scenes import SceneConfig, Surroundings, compose
from turncue.training.store import SceneStore, write_scenes
from turncue_flows.recipe import Recipe
from turncue_flows.shards import Task
from turncue_flows.stages.base import Context, Stage, Summary
from turncue_flows.stages.training import lineage_of

if TYPE_CHECKING:
    from turncue.training.setups import Lineage

_SURROUNDINGS_PER_SOURCE = 300
_MAX_NOISE_S = 30
_DEV_SCENE_ROWS = 400


def _write_surroundings(shards: list[Path], path: Path) -> None:
    """A bounded, even sample of each source's noises and rooms among `shards`."""
    wanted = [("label", "in", [Label.NOISE, Label.IMPULSE_RESPONSE]), ("duration", "<=", _MAX_NOISE_S)]
    dataset = pq.ParquetDataset(shards, filters=wanted)
    counts, seen = Counter(dataset.read(columns=["source"])["source"].to_pylist()), Counter[str]()
    with pq.ParquetWriter(path, dataset.schema) as writer:
        for shard in shards:
            table, rows = pq.read_table(shard, filters=wanted), []
            for index, source in enumerate(table["source"].to_pylist()):
                rows += [index] * (seen[source] % -(-counts[source] // _SURROUNDINGS_PER_SOURCE) == 0)
                seen[source] += 1
            if rows:
                writer.write_table(table.take(rows))


def _compose_shard(
    shard: Path, chosen: Sequence[int], surroundings_file: Path, config: SceneConfig, seed: int, path: Path
) -> int:
    around: list[Row] = list(read_rows(surroundings_file))
    noises, rooms = ([row for row in around if row.label is label] for label in (Label.NOISE, Label.IMPULSE_RESPONSE))
    rng = np.random.default_rng([seed, zlib.crc32(path.name.encode())])
    rows = list(read_rows(shard))
    scenes = compose([rows[index] for index in chosen], Surroundings(noises, rooms), config, rng)
    return write_scenes(((to_int16(audio).reshape(-1, STEP_SAMPLES), turns) for audio, turns in scenes), path)


def _replayed(recipe: Recipe) -> list[Path]:
    """Fine-tuned only on turns without pauses, say, a model would soon forget that there are any."""
    return sorted(sample_corpus().glob("*.parquet")) if recipe.start_from and recipe.data.paths else []


def _scenes(context: Context) -> Summary:
    recipe, version = context.run.recipe, context.inputs["version"].summary
    dataset, surroundings, tasks = context.run.dataset, context.folder / "surroundings.parquet", []
    _write_surroundings(sorted(dataset.glob("train-*.parquet")), surroundings)
    context.run.mirror.push(surroundings)

    def add(shard: Path, chosen: Sequence[int], name: str) -> None:
        path = context.folder / f"{name}.arrow"
        work = partial(_compose_shard, shard, chosen, surroundings, recipe.scenes, recipe.seed, path)
        tasks.append(Task(work, [shard, surroundings], path))

    for shard in sorted(dataset.glob("train-*.parquet")):
        sources = pq.read_table(shard, columns=["source"])["source"].to_pylist()
        copies = np.array([recipe.data.rule(source).copies or recipe.scenes.copies for source in sources])
        for copy in range(copies.max()):
            add(shard, np.flatnonzero(copies > copy).tolist(), f"{shard.stem}-{copy}")
    every = max(1, version["splits"]["dev"] // _DEV_SCENE_ROWS)
    for shard in sorted(dataset.glob("dev-*.parquet")):
        add(shard, range(0, pq.read_metadata(shard).num_rows, every), shard.stem)
    # Given the sample itself as data, a run must not replay the rows that it has set aside.
    set_aside = pq.read_table(
        sorted(set(dataset.glob("*.parquet")) - set(dataset.glob("train-*"))), columns=["speaker"]
    )
    for shard in _replayed(recipe):
        speakers = pq.read_table(shard, columns=["speaker"])["speaker"]
        unheard = pc.invert(pc.is_in(speakers, set_aside["speaker"].drop_null()))
        add(shard, np.flatnonzero(unheard).tolist(), f"train-sample-{shard.stem}")
    return {"hours": sum(context.run.map_shards(context, tasks)) * STEP_S / 3600}


def _encode_shard(shard: Path, lineage: "Lineage", device: Device, precision: Precision, path: Path) -> int:
    from turncue.training.features import encode

    encoder = lineage.encoder().to(device.open(), device.dtype(precision)).eval()
    return write_scenes(encode(SceneStore([shard]), encoder), path)


def _features(context: Context) -> Summary:
    run, shards = context.run, context.files("scenes", "*.arrow")
    device, lineage, precision = run.device(), lineage_of(context), run.recipe.compute.precision
    tasks = []
    for shard in shards:
        work = partial(_encode_shard, shard, lineage, device, precision, path := context.folder / shard.name)
        tasks.append(Task(work, [shard, *lineage.files], path))
    return {"hours": sum(run.map_shards(context, tasks, device.resource)) * STEP_S / 3600}


SCENES = Stage(
    "scenes",
    needs=("version",),
    settings=lambda run: [
        run.recipe.scenes,
        run.recipe.seed,
        {name: rule.copies for name, rule in run.recipe.data.sources.items()},
        *(shard.name for shard in _replayed(run.recipe)),
    ],
    work=_scenes,
    describe=lambda done: f"{done['hours']:.2f} h of augmented audio",
)
FEATURES = Stage(
    "features",
    needs=("scenes", "encoder"),
    settings=lambda run: [run.start_weights, run.recipe.compute.precision],
    work=_features,
    describe=lambda done: f"{done['hours']:.2f} h cached",
)
