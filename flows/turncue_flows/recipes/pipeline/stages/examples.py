"""From the dataset to what training reads: augmented scenes, and the frozen encoder's features of them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from turncue.bundle.policy import SleepConfig
from turncue.core.clock import STEP_S
from turncue.core.device import Device, Precision
from turncue.corpus.pools import Surroundings, pool_of
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import Label, Row, arrow_schema, read_rows
from turncue.training.records import File
from turncue.turnfsm.data.scene_config import SceneConfig
from turncue.turnfsm.data.scenes import compose
from turncue.turnfsm.data.store import Scene, SceneStore, write_scenes
from turncue.turnfsm.data.waking import through_the_gate
from turncue_flows.compute.shards import Shard, Task
from turncue_flows.recipes.pipeline.stage import DATASET, Context, Stage
from turncue_flows.recipes.pipeline.stages.corpus import described, shard_rng
from turncue_flows.recipes.pipeline.stages.training import ALIGN, TRAIN, lineage_of
from turncue_flows.recipes.recipe import Recipe
from turncue_flows.storage.records import Summary
from turncue_flows.storage.streaming import read_parquet

if TYPE_CHECKING:
    from turncue.turnfsm.setups import Lineage

_SURROUNDINGS_PER_SOURCE, _TALK_PER_SOURCE = 300, 400
_OVERLAP_SHARD_HOURS = 1
_MAX_NOISE_S = 30
_DEV_SCENE_ROWS = 400
_REPLAYED = "train-sample"


def _write_sample(shards: list[File], group_of: Callable[[dict[str, Any]], Any], most: int, path: Path) -> None:
    """An even sample of at most `most` rows from each group. Rows of no group are left out."""
    columns = ["source", "label", "duration", "speech", "intent_time"]
    groups = [list(map(group_of, read_parquet(shard, columns).to_pylist())) for shard in shards]
    counts, seen = Counter(group for own in groups for group in own), Counter[Any]()
    with pq.ParquetWriter(path, arrow_schema()) as writer:
        for shard, own in zip(shards, groups, strict=True):
            rows: list[int] = []
            for index, group in enumerate(own):
                if group is not None and seen[group] % -(-counts[group] // most) == 0:
                    rows.append(index)
                seen[group] += 1
            if rows:
                writer.write_table(read_parquet(shard).cast(arrow_schema()).take(rows))


def _as_surroundings(row: dict[str, Any]) -> str | None:
    return row["source"] if not Label(row["label"]).is_speech and row["duration"] <= _MAX_NOISE_S else None


def _as_talk(row: dict[str, Any]) -> tuple[str, str] | None:
    """Synthetic requests come under many names, and would crowd out the real voices."""
    pool = pool_of(Label(row["label"]), [(span["start"], span["end"]) for span in row["speech"]], row["intent_time"])
    is_merged = pool == "request" and row["source"].startswith("synthetic")
    return (pool, "synthetic" if is_merged else row["source"]) if pool and row["duration"] <= _MAX_NOISE_S else None


@dataclass(frozen=True)
class _Composer:
    recipe: Recipe
    sleep: SleepConfig | None
    surroundings: Path
    dev_stride: int

    def of_shard(self, shard: Shard) -> int:
        """Dev rows are thinned, and replayed ones are used once. Any other is used for each of its copies."""
        rows = list(read_rows(shard.open()))
        if shard.stem.startswith(("dev", _REPLAYED)):
            return self._write(rows[:: self.dev_stride if shard.stem.startswith("dev") else 1], shard.stem)
        rules, config = [self.recipe.data.rule(row.source) for row in rows], self.recipe.scenes
        augmented = [config.copies if rule.copies is None else rule.copies for rule in rules]
        steps = self._write_copies(rows, augmented, shard.stem, config)
        as_recorded = [rule.as_recorded for rule in rules]
        return steps + self._write_copies(rows, as_recorded, f"{shard.stem}-as-recorded", config.as_recorded())

    def of_overlaps(self, talk: Path, name: str, seconds: float) -> int:
        return self._write(list(read_rows(talk)), name, seconds)

    def _write_copies(self, rows: list[Row], copies: list[int], name: str, config: SceneConfig) -> int:
        steps = 0
        for copy in range(max(copies)):
            used = [row for row, most in zip(rows, copies, strict=True) if most > copy]
            steps += self._write(used, f"{name}-{copy}", config=config)
        return steps

    def _write(
        self, rows: list[Row], name: str, overlap_s: float | None = None, config: SceneConfig | None = None
    ) -> int:
        others, path = list(read_rows(self.surroundings)), self.surroundings.with_name(f"{name}.arrow")
        noises, rooms = ([row for row in others if row.label is one] for one in (Label.NOISE, Label.IMPULSE_RESPONSE))
        rng, sleep = shard_rng(self.recipe.seed, path), self.sleep
        composed = compose(rows, Surroundings(noises, rooms), config or self.recipe.scenes, rng, overlap_s)
        scenes = starmap(Scene.whole, composed)
        (gate_rng,) = rng.spawn(1)  # so that sleep changes nothing else in a scene
        return write_scenes((through_the_gate(scene, sleep, gate_rng) if sleep else scene for scene in scenes), path)


def _replayed(recipe: Recipe) -> list[Path]:
    """Fine-tuned only on turns without pauses, say, a model would soon forget that there are any."""
    replays = recipe.start_from and recipe.data.paths and recipe.scenes.replay_sample
    return sorted(sample_corpus().glob("*.parquet")) if replays else []


def _unheard_sample(context: Context) -> list[Path]:
    """Given the sample itself as data, a run must not replay the rows that it has set aside."""
    shards, kept = _replayed(context.run.recipe), []
    set_aside = [shard for split in ("dev", "test") for shard in _split(context, split)] if shards else []
    speakers = {row["speaker"] for row in described(context, set_aside, ["speaker"])} - {None}
    for shard in shards:
        table = pq.read_table(shard, schema=arrow_schema())  # with the columns that came after the sample
        kept.append(context.folder / f"{_REPLAYED}-{shard.name}")
        pq.write_table(table.filter(pc.invert(pc.is_in(table["speaker"], pa.array(speakers, pa.string())))), kept[-1])
    return kept


def _split(context: Context, name: str) -> list[Path]:
    return context.files("version", f"{DATASET}/{name}-*.parquet")


def _scenes(context: Context) -> Summary:
    run, trained_on, replayed = context.run, _split(context, "train"), _unheard_sample(context)
    surroundings, talk = context.folder / "surroundings.parquet", context.folder / "talk.parquet"
    _write_sample(context.streamed(trained_on), _as_surroundings, _SURROUNDINGS_PER_SOURCE, surroundings)
    _write_sample([*context.streamed(trained_on), *replayed], _as_talk, _TALK_PER_SOURCE, talk)
    dev_stride = max(1, context.inputs["version"].summary["splits"]["dev"] // _DEV_SCENE_ROWS)
    composer, pool = _Composer(run.recipe, run.sleep, surroundings, dev_stride), run.pool(context)
    shards = [*trained_on, *_split(context, "dev"), *replayed]
    steps = pool.map_files(shards, composer.of_shard, "{}*.arrow", [surroundings])
    overlaps, wanted_hours = [], run.recipe.scenes.overlap_hours
    for index, hours in enumerate(np.arange(0, wanted_hours, _OVERLAP_SHARD_HOURS)):
        name, seconds = f"train-overlaps-{index:05d}", 3600 * min(_OVERLAP_SHARD_HOURS, wanted_hours - hours)
        work = partial(composer.of_overlaps, talk, name, seconds)
        overlaps.append(Task(work, [talk, surroundings], context.folder / f"{name}.arrow"))
    return {"hours": sum(steps + pool.run(overlaps)) * STEP_S / 3600}


def _encode_shard(lineage: "Lineage", device: Device, precision: Precision, folder: Path, shard: Shard) -> int:
    from turncue.turnfsm.data.features import encode

    encoder = lineage.encoder().to(device.open(), device.dtype(precision)).eval()
    return write_scenes(encode(SceneStore([shard]), encoder), folder / shard.name)


def _features(context: Context) -> Summary:
    run, device, lineage = context.run, context.run.device(), lineage_of(context)
    work = partial(_encode_shard, lineage, device, run.recipe.compute.precision, context.folder)
    pool = run.pool(context, device.resource)
    steps = pool.map_files(context.files("scenes", "*.arrow"), work, "{}.arrow", lineage.files)
    return {"hours": sum(steps) * STEP_S / 3600}


SCENES = Stage(
    "scenes",
    needs=("version",),
    settings=lambda run: [
        run.recipe.scenes,
        run.sleep,
        run.recipe.seed,
        {name: (rule.copies, rule.as_recorded) for name, rule in run.recipe.data.sources.items()},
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
