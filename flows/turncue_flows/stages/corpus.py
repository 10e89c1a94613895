"""From the user's files to a versioned dataset: ingest, label and version."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from turncue.corpus import splits
from turncue.corpus.ingest import BadRow, ingest
from turncue.corpus.labelling import LabelConfig, label
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Row, read_rows, write_rows
from turncue.corpus.sources import Batch
from turncue.errors import TurncueError
from turncue_flows import versioning
from turncue_flows.shards import Task
from turncue_flows.stages.base import Context, Stage, Summary

DATASET, POINTER = "dataset", "dataset.dvc"
_SHARD_S = 1800  # bounds the memory of every later task
_BAD_ROWS_SHOWN = 10


def _write_shards(outcomes: Iterable[Row | BadRow], stem: Path) -> Summary:
    bad: list[BadRow] = []
    rows: list[Row] = []
    labels: Counter[str] = Counter()
    seconds = held_s = 0.0
    call_turns = 0

    def flush() -> None:
        if rows:
            write_rows(rows, stem.with_name(f"{stem.name}-{labels.total():06d}.parquet"))
            rows.clear()

    for outcome in outcomes:
        if isinstance(outcome, BadRow):
            bad.append(outcome)
            continue
        rows.append(outcome)
        labels[outcome.label or "unlabelled"] += 1
        call_turns += outcome.playback is not None and outcome.label_by == "rule"
        seconds, held_s = seconds + outcome.duration, held_s + outcome.duration
        if held_s >= _SHARD_S:
            flush()
            held_s = 0
    flush()
    return {"labels": labels, "seconds": seconds, "call_turns": call_turns, "bad": [asdict(row) for row in bad]}


def _ingest_batch(batch: Batch, config: DataConfig, stem: Path) -> Summary:
    return _write_shards(ingest(batch, config), stem)


def _label_shard(shard: Path, config: LabelConfig, data: DataConfig, stem: Path) -> Summary:
    def labelled(row: Row) -> Row | BadRow:
        rule = data.rule(row.source)
        if rule.use not in (None, "train"):
            return label(row, LabelConfig())
        return label(row, config if rule.teacher else config.model_copy(update={"teacher": None}))

    return _write_shards(map(labelled, read_rows(shard)), stem)


def _gathered(context: Context, parts: list[Summary]) -> Summary:
    bad, listing = [row for part in parts for row in part["bad"]], context.folder / "bad_rows.jsonl"
    listing.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in bad), "utf-8")
    labels: Counter[str] = sum((Counter(part["labels"]) for part in parts), Counter())
    summary = {"rows": labels.total(), "hours": sum(part["seconds"] for part in parts) / 3600, "labels": labels}
    if call_turns := sum(part["call_turns"] for part in parts):
        user = context.run.recipe.data.user_channel
        summary["note"] = f"; {call_turns} are turns from calls, with the user on channel {user} (data.user_channel)"
    summary |= {"bad_rows": len(bad), "first_bad_rows": bad[:_BAD_ROWS_SHOWN], "bad_rows_file": str(listing)}
    if not labels or len(bad) > context.run.recipe.data.max_bad_share * (len(bad) + labels.total()):
        raise TurncueError(
            f"{len(bad)} of {len(bad) + labels.total()} rows are bad, which is more than data.max_bad_share allows"
            + _bad_rows(summary)
        )
    return summary


def _bad_rows(summary: Summary) -> str:
    lines = [f"{row['row']}: {row['cause']}" for row in summary["first_bad_rows"]]
    lines += [f"{summary['bad_rows']} left out; all are listed in {summary['bad_rows_file']}"] * bool(lines)
    return "".join(f"\n  {line}" for line in lines)


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _input_files(batches: Iterable[Batch]) -> list[Any]:
    files = dict.fromkeys(file for batch in batches for file in batch.files())
    return [(file, file.is_file() and (file.stat().st_size, file.stat().st_mtime_ns)) for file in files]


def _ingest(context: Context) -> Summary:
    config, tasks = context.run.recipe.data, []
    for index, batch in enumerate(context.run.batches):
        stem = context.folder / f"{index:05d}"
        tasks.append(Task(partial(_ingest_batch, batch, config, stem), list(batch.files()), Path(f"{stem}-*")))
    return _gathered(context, context.run.map_shards(context, tasks))


def _label(context: Context) -> Summary:
    recipe, tasks = context.run.recipe, []
    for index, shard in enumerate(context.files("ingest", "*.parquet")):
        stem = context.folder / f"{index:05d}"
        tasks.append(Task(partial(_label_shard, shard, recipe.label, recipe.data, stem), [shard], Path(f"{stem}-*")))
    return _gathered(context, context.run.map_shards(context, tasks))


def _version(context: Context) -> Summary:
    recipe, shards = context.run.recipe, context.files("label", "*.parquet")
    context.run.mirror.pull(context.inputs["label"].folder)
    described = (row for shard in shards for row in pq.read_table(shard, columns=splits.COLUMNS).to_pylist())
    split_of, counts = splits.assign_splits(described, recipe.data), dict.fromkeys(splits.SPLITS, 0)
    dataset = context.folder / "incoming"
    shutil.rmtree(dataset, ignore_errors=True)
    dataset.mkdir()
    for index, shard in enumerate(shards):
        table = pq.read_table(shard)
        chosen = [split_of[splits.group_of(row)] for row in table.select(splits.COLUMNS).to_pylist()]
        table = table.set_column(table.schema.get_field_index("split"), "split", pa.array(chosen))
        for split in set(chosen):
            counts[split] += chosen.count(split)
            part = table.filter([name == split for name in chosen])
            pq.write_table(part, dataset / f"{split}-{index:05d}.parquet", use_dictionary=False)
    pointer, data_hash = versioning.add(dataset, context.run.workdir.datasets, recipe.storage)
    shutil.copy(pointer, context.folder / POINTER)
    (context.folder / DATASET).unlink(missing_ok=True)
    (context.folder / DATASET).symlink_to(os.path.relpath(pointer.with_suffix(""), context.folder))
    return {"data_hash": data_hash, "splits": counts}


INGEST = Stage(
    "ingest",
    needs=(),
    settings=lambda run: [
        _input_files(run.batches),
        [batch.source for batch in run.batches],
        {pattern: rule.role for pattern, rule in run.recipe.data.sources.items()},
        run.recipe.data.max_bad_share,
        run.recipe.data.user_channel,
    ],
    work=_ingest,
    describe=lambda done: f"{done['rows']} rows, {done['hours']:.2f} h{done.get('note', '')}{_bad_rows(done)}",
)
LABEL = Stage(
    "label",
    needs=("ingest",),
    settings=lambda run: [
        run.recipe.label,
        {pattern: (rule.use, rule.teacher) for pattern, rule in run.recipe.data.sources.items()},
    ],
    work=_label,
    describe=lambda done: _counts(done["labels"]) + _bad_rows(done),
)
VERSION = Stage(
    "version",
    needs=("label",),
    settings=lambda run: [run.recipe.data.model_dump(exclude={"paths"}), run.recipe.storage],
    work=_version,
    describe=lambda done: f"data {done['data_hash']}: {_counts(done['splits'])}",
    key=lambda done: done["data_hash"],
)
