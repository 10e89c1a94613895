"""HiThink's labelling: intent from transcripts, the samples made from it, and their filter."""

from collections import Counter
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from turncue.core.errors import TurncueError
from turncue.corpus.schema import Row, read_rows
from turncue.hithink.config import IntentConfig, SampleConfig
from turncue.hithink.intent import IntentLabeller
from turncue.hithink.samples import FILTER_COLUMNS, dropped_samples, samples_of
from turncue_flows.recipes.pipeline.stage import Context, Stage
from turncue_flows.recipes.pipeline.stages.corpus import combine_summaries, shard_rng, shard_tasks, write_shards
from turncue_flows.recipes.recipe import AudioRecipe, HiThinkRecipe
from turncue_flows.storage.records import Summary


def _label_shard(config: IntentConfig, aligner_name: str, judge_cache: Path, shard: Path, stem: Path) -> Summary:
    def timed(row: Row) -> Row:
        if not row.text or row.words or not row.spans:
            return row
        from turncue.corpus.labelling.word_times import aligner

        return row.model_copy(update={"words": aligner(aligner_name)(row.samples(), row.spans, row.text, row.language)})

    return write_shards(IntentLabeller(config, judge_cache).label(list(map(timed, read_rows(shard)))), stem)


def _intent(context: Context[AudioRecipe]) -> Summary:
    run, config, aligner = context.run, context.run.recipe.intent, context.run.recipe.label.aligner
    assert config and aligner
    tasks = shard_tasks(context, "label", partial(_label_shard, config, aligner, run.workdir.judge_cache))
    # One task at a time keeps to the endpoint's concurrency.
    return combine_summaries(context, run.map_shards(context, tasks, workers=1 if config.judge.url else None))


def _sample_shard(config: SampleConfig, seed: int, shard: Path, stem: Path) -> Summary:
    rng = shard_rng(seed, shard)
    return write_shards((sample for row in read_rows(shard) for sample in samples_of(row, config, rng)), stem)


def _samples(context: Context[HiThinkRecipe]) -> Summary:
    work = partial(_sample_shard, context.run.recipe.samples, context.run.recipe.seed)
    parts = context.run.map_shards(context, shard_tasks(context, "intent", work))
    if not any(part["labels"].keys() - {"noise"} for part in parts):
        raise TurncueError("a HiThink model learns from transcripts, and no row has text")
    return combine_summaries(context, parts)


def _filter(context: Context[HiThinkRecipe]) -> Summary:
    shards, first = context.files("samples", "*.parquet"), 0
    labels: Counter[str] = Counter()
    described = (row for shard in shards for row in pq.read_table(shard, columns=FILTER_COLUMNS).to_pylist())
    dropped = dropped_samples(described, context.run.recipe.samples.max_alike)
    for shard in shards:
        table = pq.read_table(shard)
        kept = table.filter([place not in dropped for place in range(first, first + len(table))])
        first += len(table)
        pq.write_table(kept, context.folder / shard.name, use_dictionary=False)
        labels.update(kept["label"].to_pylist())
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
    reads=["samples/*"],
    settings=lambda run: run.recipe.samples.max_alike,
    work=_filter,
    describe=_describe_filter,
)
