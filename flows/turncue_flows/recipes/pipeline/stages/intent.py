"""HiThink's labelling: intent from transcripts, the samples made from it, and their filter."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from turncue.core.errors import TurncueError
from turncue.corpus.schema import Row, read_rows
from turncue.hithink.config import IntentConfig, SampleConfig
from turncue.hithink.intent import IntentLabeller
from turncue.hithink.samples import FILTER_COLUMNS, dropped_samples, samples_of
from turncue_flows.compute.shards import Shard
from turncue_flows.recipes.pipeline.stage import Context, Stage
from turncue_flows.recipes.pipeline.stages.corpus import combine_summaries, map_rows, shard_rng, write_shards
from turncue_flows.recipes.recipe import AudioRecipe, HiThinkRecipe
from turncue_flows.storage.records import Summary
from turncue_flows.storage.streaming import read_parquet


def _label_shard(config: IntentConfig, aligner_name: str, judge_cache: Path, folder: Path, shard: Shard) -> Summary:
    def timed(row: Row) -> Row:
        if not row.text or row.words or not row.spans:
            return row
        from turncue.corpus.labelling.word_times import aligner

        return row.model_copy(update={"words": aligner(aligner_name)(row.samples(), row.spans, row.text, row.language)})

    rows = list(map(timed, read_rows(shard.open())))
    return write_shards(IntentLabeller(config, judge_cache).label(rows), folder / shard.stem)


def _intent(context: Context[AudioRecipe]) -> Summary:
    run, config, aligner = context.run, context.run.recipe.intent, context.run.recipe.label.aligner
    assert config and aligner
    work = partial(_label_shard, config, aligner, run.workdir.judge_cache)
    # One task at a time keeps to the endpoint's concurrency.
    return combine_summaries(context, map_rows(context, "label", work, workers=1 if config.judge.url else None))


def _sample_shard(config: SampleConfig, seed: int, folder: Path, shard: Shard) -> Summary:
    rng = shard_rng(seed, shard)
    samples = (sample for row in read_rows(shard.open()) for sample in samples_of(row, config, rng))
    return write_shards(samples, folder / shard.stem)


def _samples(context: Context[HiThinkRecipe]) -> Summary:
    work = partial(_sample_shard, context.run.recipe.samples, context.run.recipe.seed)
    parts = map_rows(context, "intent", work)
    if not any(part["labels"].keys() - {"noise"} for part in parts):
        raise TurncueError("a HiThink model learns from transcripts, and no row has text")
    return combine_summaries(context, parts)


def _filter_shard(kept: dict[str, np.ndarray], folder: Path, shard: Shard) -> Summary:
    table = read_parquet(shard).filter(kept[shard.name])
    pq.write_table(table, folder / f"{shard.stem}-kept.parquet", use_dictionary=False)
    return {"labels": Counter(table["label"].to_pylist())}


def _filter(context: Context[HiThinkRecipe]) -> Summary:
    shards, counts = context.streamed(context.files("samples", "*.parquet")), list[int]()

    def described() -> Iterator[dict[str, Any]]:
        for shard in shards:
            counts.append(len(table := read_parquet(shard, FILTER_COLUMNS)))
            yield from table.to_pylist()

    dropped = dropped_samples(described(), context.run.recipe.samples.max_alike)
    masks = np.split(~np.isin(np.arange(sum(counts)), list(dropped)), np.cumsum(counts)[:-1])
    kept = {shard.name: mask for shard, mask in zip(shards, masks, strict=True)}
    parts = map_rows(context, "samples", partial(_filter_shard, kept))
    labels = sum((Counter(part["labels"]) for part in parts), Counter[str]())
    return {"labels": labels, "dropped": Counter(dropped.values())}


def _label_mix(done: Summary) -> str:
    labels = Counter[str](done["labels"])
    return f"{labels.total()}: " + ", ".join(f"{name} {n / labels.total():.1%}" for name, n in labels.most_common())


def _describe_filter(done: Summary) -> str:
    conflicts, capped = (done["dropped"].get(reason, 0) for reason in ("conflict", "cap"))
    return f"drops {conflicts} with conflicting labels and {capped} over the cap, and keeps {_label_mix(done)}"


INTENT = Stage[AudioRecipe](
    "intent",
    needs=("label",),
    settings=lambda run: (
        run.recipe.intent and [run.recipe.intent.model_dump(exclude={"judge"}), run.recipe.intent.judge.identity]
    ),
    work=_intent,
    describe=_label_mix,
    applies=lambda run: run.recipe.intent is not None,
)
SAMPLES = Stage[HiThinkRecipe](
    "samples",
    needs=("intent",),
    settings=lambda run: [run.recipe.samples.model_dump(exclude={"max_alike"}), run.recipe.seed],
    work=_samples,
    describe=_label_mix,
)
FILTER = Stage[HiThinkRecipe](
    "filter",
    needs=("samples",),
    settings=lambda run: run.recipe.samples.max_alike,
    work=_filter,
    describe=_describe_filter,
)
