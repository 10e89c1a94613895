"""From the user's files to a versioned dataset: ingest, label and version."""

import json
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from turncue.bundle import digest
from turncue.core.device import DEVICES, Device
from turncue.core.errors import TurncueError
from turncue.corpus import splits
from turncue.corpus.labelling.checking import CHECKED, Corrections
from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.labelling.score_cache import ScoreCache
from turncue.corpus.labelling.teachers import open_teachers, with_teacher_scores
from turncue.corpus.notices import BadRow, Notice, one_line
from turncue.corpus.readers.batches import Batch, is_file
from turncue.corpus.readers.ingest import OverlapFilter, ingest
from turncue.corpus.readers.recordings import audio_of
from turncue.corpus.readers.sides import with_user_channels
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Row, read_rows, write_rows
from turncue_flows.compute.attempts import DEATH, Attempt
from turncue_flows.compute.shards import Shard, Task
from turncue_flows.recipes.pipeline.stage import DATASET, POINTER, Context, Stage
from turncue_flows.recipes.recipe import AudioRecipe
from turncue_flows.storage import versioning
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.records import Summary, fingerprint
from turncue_flows.storage.streaming import read_parquet
from turncue_flows.storage.workdir import Workdir

TEST_ROWS = f"{DATASET}/test-*.parquet"
_SHARD_S = 1800  # bounds the memory of every later task
_BAD_ROWS_SHOWN = 10


def write_shards(outcomes: Iterable[Row | BadRow], stem: Path) -> Summary:
    bad: list[BadRow] = []
    rows: list[Row] = []
    labels: Counter[str] = Counter()
    seconds = held_s = 0.0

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
        seconds, held_s = seconds + outcome.duration, held_s + outcome.duration
        if held_s >= _SHARD_S:
            flush()
            held_s = 0
    flush()
    return {"labels": labels, "seconds": seconds, "bad": [asdict(row) for row in bad]}


def _ingest_batch(
    batch: Batch, config: DataConfig, keeps: OverlapFilter, stem: Path, attempt: Attempt | None = None
) -> Summary:
    tally = Counter[str]()
    outcomes = _file_by_file(batch, config, tally, keeps, attempt) if attempt else ingest(batch, config, tally, keeps)
    return write_shards(outcomes, stem) | {"tally": tally}


def _file_by_file(
    batch: Batch, config: DataConfig, tally: Counter[str], keeps: OverlapFilter, attempt: Attempt
) -> Iterator[Row | BadRow]:
    """The same rows, but those of a file that has been killing the worker are bad."""
    for audio, group in groupby(batch.records(), lambda record: audio_of(record, batch.folder)):
        records, file = list(group), audio if isinstance(audio, Path) else None
        if attempt.may_read(str(file or records[0].origin)):
            yield from ingest(replace(batch, listed=records, row_group=None), config, tally, keeps)
        else:
            cause = f"{file or 'audio'}: reading it ends the process, from {DEATH}"
            yield from (BadRow(record.origin, cause) for record in records)


def teacher_scores(mirror: Mirror) -> ScoreCache:
    """Outside the stages' folders, so that it outlives their settings, their code and pruning."""
    return ScoreCache(Workdir(mirror.root).teacher_scores, mirror.pull_longer, mirror.push)


def _label_shard(
    config: LabelConfig,
    data: DataConfig,
    corrections: Corrections,
    device: Device,
    mirror: Mirror,
    folder: Path,
    shard: Shard,
) -> Summary:
    outcomes: list[Row | BadRow] = []
    taught: dict[int, Row] = {}
    for place, row in enumerate(read_rows(shard.open())):
        rule = data.rule(row.source)
        may_train = rule.use in (None, "train")
        outcomes.append(outcome := label(row, config if may_train else LabelConfig()))
        if config.teacher and rule.teacher and may_train and isinstance(outcome, Row) and outcome.spans:
            taught[place] = outcome
    if taught:
        scored = with_teacher_scores([*taught.values()], open_teachers(config, device), teacher_scores(mirror))
        for place, row in zip(taught, scored, strict=True):
            outcomes[place] = row
    # People come last, and so win over rules and teachers.
    checked = sum(isinstance(one, Row) and corrections.decides(one) for one in outcomes)
    corrected = (row for one in outcomes for row in (corrections.applied(one) if isinstance(one, Row) else [one]))
    return write_shards(corrected, folder / shard.stem) | {"tally": {CHECKED: checked}}


def combine_summaries(context: Context[Any], parts: list[Summary]) -> Summary:
    bad, listing = [row for part in parts for row in part["bad"]], context.folder / "bad_rows.jsonl"
    listing.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in bad), "utf-8")
    labels: Counter[str] = sum((Counter(part["labels"]) for part in parts), Counter())
    hours = sum(part.get("seconds", 0) for part in parts) / 3600
    summary: Summary = {"rows": labels.total(), "hours": hours, "labels": labels}
    tally = sum((Counter(part.get("tally")) for part in parts), Counter[str]())
    summary["note"] = "".join(f"; {count} {what}" for what, count in tally.most_common(_BAD_ROWS_SHOWN))
    if len(tally) > _BAD_ROWS_SHOWN:
        summary["note"] += f"; and {len(tally) - _BAD_ROWS_SHOWN} more, which turncue eval lists"
    summary |= {"bad_rows": len(bad), "first_bad_rows": bad[:_BAD_ROWS_SHOWN], "bad_rows_file": str(listing)}
    if not labels or len(bad) > context.run.recipe.data.max_bad_share * (len(bad) + labels.total()):
        raise TurncueError(
            f"{len(bad)} of {len(bad) + labels.total()} rows are bad, which is more than data.max_bad_share allows"
            + bad_row_lines(summary)
        )
    return summary


def bad_row_lines(summary: Summary) -> str:
    lines = [f"{row['row']}: {row['cause']}" for row in summary["first_bad_rows"]]
    if lines:
        lines.append(f"{summary['bad_rows']} left out; all are listed in {summary['bad_rows_file']}")
    return "".join(f"\n  {line}" for line in lines)


def describe_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def input_files(given: Iterable[Path]) -> list[Any]:
    files = dict.fromkeys(given)
    return [(one_line(str(file)), is_file(file) and (file.stat().st_size, file.stat().st_mtime_ns)) for file in files]


def _ingest(context: Context[AudioRecipe]) -> Summary:
    config, tasks, sides = context.run.recipe.data, [], list[Notice]()
    keeps_overlap = context.run.corrections.on_undecided_overlaps().decides
    for index, batch in enumerate(with_user_channels(context.run.batches, config, sides.append)):
        stem = context.folder / f"{index:05d}"
        work = partial(_ingest_batch, batch, config, keeps_overlap, stem)
        tasks.append(Task(work, list(batch.files()), Path(f"{stem}-*"), after_crash=work))
    summary = combine_summaries(context, context.run.map_shards(context, tasks))
    return summary | {"note": summary["note"] + "".join(f"\n  {side.row}: {side.cause}" for side in sides)}


def map_rows(
    context: Context[Any],
    stage: str,
    work: Callable[[Path, Shard], Summary],
    resource: str | None = None,
    workers: int | None = None,
) -> list[Summary]:
    """`work` takes a folder and one of that stage's shards. It writes shards there, named after the one it read."""
    pool = context.run.pool(context, resource, workers)
    return pool.map_files(context.files(stage, "*.parquet"), partial(work, context.folder), "{}-*")


def described(context: Context[Any], shards: Sequence[Path], columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Those columns of every row, with no audio fetched."""
    return (row for shard in context.streamed(shards) for row in read_parquet(shard, columns).to_pylist())


def shard_rng(seed: int, shard: Path | Shard) -> np.random.Generator:
    """The same on whichever worker the shard runs."""
    return np.random.default_rng([seed, zlib.crc32(shard.name.encode())])


def _label(context: Context[AudioRecipe]) -> Summary:
    run, config = context.run, context.run.recipe.label
    device = run.device() if "whisper" in config.teacher else DEVICES["cpu"]
    work = partial(_label_shard, config, run.recipe.data, run.corrections, device, run.mirror)
    return combine_summaries(context, map_rows(context, "ingest", work, device.resource))


def _version(context: Context[AudioRecipe]) -> Summary:
    shards = context.files([*context.inputs][-1], "*.parquet")  # each stage replaces the rows of the one before
    split_of = splits.assign_splits(described(context, shards, splits.COLUMNS), context.run.recipe.data)
    split_of |= dict.fromkeys(context.run.corrections.held_out_groups(), "test")

    def splits_in(table: pa.Table) -> list[str]:
        return [split_of[splits.group_of(row)] for row in table.select(splits.COLUMNS).to_pylist()]

    return version_dataset(context, shards, splits_in)


def version_dataset(
    context: Context[Any], shards: Sequence[Path], splits_in: Callable[[pa.Table], list[str]]
) -> Summary:
    """Files the rows by their split, and hands them to DVC."""
    dataset = context.folder / "incoming"
    counts: dict[str, int] = dict.fromkeys(splits.SPLITS, 0)
    shutil.rmtree(dataset, ignore_errors=True)
    dataset.mkdir()
    for index, shard in enumerate(context.streamed(shards)):
        chosen = splits_in(table := read_parquet(shard))
        table = table.set_column(table.schema.get_field_index("split"), "split", pa.array(chosen))
        for split, count in Counter(chosen).items():
            counts[split] += count
            part = table.filter([name == split for name in chosen])
            pq.write_table(part, dataset / f"{split}-{index:05d}.parquet", use_dictionary=False)
    test_digest = fingerprint(sorted(map(digest, dataset.glob("test-*"))))
    pointer, data_hash = versioning.add(dataset, context.run.workdir.datasets, context.run.recipe.storage)
    shutil.copy(pointer, context.folder / POINTER)
    (context.folder / DATASET).unlink(missing_ok=True)
    (context.folder / DATASET).symlink_to(os.path.relpath(pointer.with_suffix(""), context.folder))
    return {"data_hash": data_hash, "splits": counts, "test_digest": test_digest}


INGEST = Stage[AudioRecipe](
    "ingest",
    needs=(),
    settings=lambda run: [
        input_files(file for batch in run.batches for file in batch.files()),
        [(one_line(batch.source), batch.split) for batch in run.batches],
        {
            pattern: (rule.role, rule.user_channel, rule.agent_ran_turncue)
            for pattern, rule in run.recipe.data.sources.items()
        },
        run.recipe.data.max_bad_share,
        run.recipe.data.user_channel,
        run.corrections.on_undecided_overlaps().identity(),
        sorted(run.forgotten),
    ],
    work=_ingest,
    describe=lambda done: f"{done['rows']} rows, {done['hours']:.2f} h{done['note']}{bad_row_lines(done)}",
)
LABEL = Stage[AudioRecipe](
    "label",
    needs=("ingest",),
    settings=lambda run: [
        run.recipe.label,
        {pattern: (rule.use, rule.teacher) for pattern, rule in run.recipe.data.sources.items()},
        run.corrections.identity(),
    ],
    work=_label,
    describe=lambda done: describe_counts(done["labels"]) + done["note"] + bad_row_lines(done),
)
VERSION = Stage[Any](
    "version",
    needs=("label", "intent", "filter"),
    settings=lambda run: [run.recipe.data.model_dump(exclude={"paths", "corrections"}), run.recipe.storage],
    work=_version,
    describe=lambda done: f"data {done['data_hash']}: {describe_counts(done['splits'])}",
    key=lambda done: done["data_hash"],
)
