"""From the dataset to what training reads: augmented scenes, and the frozen encoder's features of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from turncue.bundle.policy import SleepConfig
from turncue.core.clock import STEP_S
from turncue.core.device import Device, Precision
from turncue.corpus.pools import Surroundings, pool_of
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import Label, arrow_schema, read_rows
from turncue.turnfsm.data.scenes import compose
from turncue.turnfsm.data.store import Scene, SceneStore, write_scenes
from turncue.turnfsm.data.waking import through_the_gate
from turncue_flows.compute.shards import Task
from turncue_flows.recipes.pipeline.stage import DATASET, Context, Stage
from turncue_flows.recipes.pipeline.stages.corpus import shard_rng
from turncue_flows.recipes.pipeline.stages.training import ALIGN, TRAIN, lineage_of
from turncue_flows.recipes.recipe import Recipe
from turncue_flows.storage.records import Summary

if TYPE_CHECKING:
    from turncue.turnfsm.setups import Lineage

_SURROUNDINGS_PER_SOURCE, _TALK_PER_SOURCE = 300, 400
_OVERLAP_SHARD_HOURS = 1
_MAX_NOISE_S = 30
_DEV_SCENE_ROWS = 400


def _write_sample(shards: list[Path], group_of: Callable[[dict[str, Any]], Any], most: int, path: Path) -> None:
    """An even sample of at most `most` rows from each group. Rows of no group are left out."""
    columns = ["source", "label", "duration", "speech", "intent_time"]
    groups = [list(map(group_of, pq.read_table(shard, columns=columns).to_pylist())) for shard in shards]
    counts, seen = Counter(group for own in groups for group in own), Counter[Any]()
    with pq.ParquetWriter(path, arrow_schema()) as writer:
        for shard, own in zip(shards, groups, strict=True):
            rows: list[int] = []
            for index, group in enumerate(own):
                if group is not None and seen[group] % -(-counts[group] // most) == 0:
                    rows.append(index)
                seen[group] += 1
            if rows:
                writer.write_table(pq.read_table(shard, schema=arrow_schema()).take(rows))


def _as_surroundings(row: dict[str, Any]) -> str | None:
    return row["source"] if not Label(row["label"]).is_speech and row["duration"] <= _MAX_NOISE_S else None


def _as_talk(row: dict[str, Any]) -> tuple[str, str] | None:
    """Synthetic requests come under many names, and would crowd out the real voices."""
    pool = pool_of(Label(row["label"]), [(span["start"], span["end"]) for span in row["speech"]], row["intent_time"])
    is_merged = pool == "request" and row["source"].startswith("synthetic")
    return (pool, "synthetic" if is_merged else row["source"]) if pool and row["duration"] <= _MAX_NOISE_S else None


def _compose_shard(
    shard: Path,
    chosen: Sequence[int] | None,
    overlap_s: float | None,
    around: Path,
    recipe: Recipe,
    sleep: SleepConfig | None,
    path: Path,
) -> int:
    rows, others = list(read_rows(shard)), list(read_rows(around))
    rows = rows if chosen is None else [rows[index] for index in chosen]
    noises, rooms = ([row for row in others if row.label is label] for label in (Label.NOISE, Label.IMPULSE_RESPONSE))
    rng = shard_rng(recipe.seed, path)
    scenes = starmap(Scene.whole, compose(rows, Surroundings(noises, rooms), recipe.scenes, rng, overlap_s))
    (gate_rng,) = rng.spawn(1)  # so that sleep changes nothing else in a scene
    return write_scenes((through_the_gate(scene, sleep, gate_rng) if sleep else scene for scene in scenes), path)


def _replayed(recipe: Recipe) -> list[Path]:
    """Fine-tuned only on turns without pauses, say, a model would soon forget that there are any."""
    replays = recipe.start_from and recipe.data.paths and recipe.scenes.replay_sample
    return sorted(sample_corpus().glob("*.parquet")) if replays else []


def _scenes(context: Context) -> Summary:
    recipe, version, tasks = context.run.recipe, context.inputs["version"], []
    dataset, surroundings = version.folder / DATASET, context.folder / "surroundings.parquet"
    trained_on = sorted(dataset.glob("train-*.parquet"))
    _write_sample(trained_on, _as_surroundings, _SURROUNDINGS_PER_SOURCE, surroundings)

    def add(shard: Path, name: str, chosen: Sequence[int] | None = None, overlap_s: float | None = None) -> None:
        path = context.folder / f"{name}.arrow"
        work = partial(_compose_shard, shard, chosen, overlap_s, surroundings, recipe, context.run.sleep, path)
        tasks.append(Task(work, [shard, surroundings], path))

    for shard in trained_on:
        sources = pq.read_table(shard, columns=["source"])["source"].to_pylist()
        copies = np.array([recipe.data.rule(source).copies or recipe.scenes.copies for source in sources])
        for copy in range(copies.max()):
            add(shard, f"{shard.stem}-{copy}", np.flatnonzero(copies > copy).tolist())
    every = max(1, version.summary["splits"]["dev"] // _DEV_SCENE_ROWS)
    for shard in sorted(dataset.glob("dev-*.parquet")):
        add(shard, shard.stem, range(0, pq.read_metadata(shard).num_rows, every))
    # Given the sample itself as data, a run must not replay the rows that it has set aside.
    set_aside = pq.read_table(sorted(set(dataset.glob("*.parquet")) - set(trained_on)), columns=["speaker"])
    for shard in _replayed(recipe):
        table = pq.read_table(shard)
        unheard = table.filter(pc.invert(pc.is_in(table["speaker"], set_aside["speaker"].drop_null())))
        pq.write_table(unheard, kept := context.folder / f"sample-{shard.name}")
        trained_on.append(kept)
        add(kept, f"train-sample-{shard.stem}")
    _write_sample(trained_on, _as_talk, _TALK_PER_SOURCE, talk := context.folder / "talk.parquet")
    for hours in np.arange(0, recipe.scenes.overlap_hours, _OVERLAP_SHARD_HOURS):
        seconds = 3600 * min(_OVERLAP_SHARD_HOURS, recipe.scenes.overlap_hours - hours)
        add(talk, f"train-overlaps-{len(tasks):05d}", overlap_s=seconds)
    tasks.reverse()  # overlaps take the longest, and should not be left to run alone
    return {"hours": sum(context.run.map_shards(context, tasks)) * STEP_S / 3600}


def _encode_shard(shard: Path, lineage: "Lineage", device: Device, precision: Precision, path: Path) -> int:
    from turncue.turnfsm.data.features import encode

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
    reads=[f"version/{DATASET}/*"],
    settings=lambda run: [
        run.recipe.scenes,
        run.sleep,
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
    applies=lambda run: ALIGN.applies(run) or TRAIN.applies(run),
)
