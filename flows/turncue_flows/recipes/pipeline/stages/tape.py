"""The stages of a tape recipe."""

import shutil
from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from turncue.bundle import digest
from turncue.core.device import Device
from turncue.core.errors import TurncueError
from turncue.corpus.forgotten import keys_of
from turncue.corpus.rules import DataConfig
from turncue.corpus.splits import assign_tape_splits, tape_split
from turncue.llm.judge import open_judge
from turncue.tape.config import TapeEvaluation
from turncue.tape.data import punctuator
from turncue.tape.data.dataset import StoredTape, make_tapes, read_tapes, write_tapes
from turncue.tape.data.punctuated_text import punctuated_turns
from turncue.tape.data.punctuator import Punctuator
from turncue.tape.data.sources import Part
from turncue.tape.format.entries import Token
from turncue.tape.manifest import TapeManifest
from turncue_flows.compute.shards import Shard, Task
from turncue_flows.recipes.pipeline.run import Run
from turncue_flows.recipes.pipeline.stage import DATASET, Context, Stage
from turncue_flows.recipes.pipeline.stages import corpus, hithink, release, training
from turncue_flows.recipes.recipe import TapeRecipe
from turncue_flows.storage.records import TRAINED, Summary


def _turns_of(part: Part, most_words: int, data: DataConfig, forgotten: frozenset[str]) -> list[str]:
    def is_for_training(tape: StoredTape) -> bool:
        return tape_split(tape.source, tape.group, data) == "train" and not forgotten & keys_of({"id": tape.id})

    return punctuated_turns(part, most_words, is_for_training)


def _punctuator(context: Context[TapeRecipe]) -> Summary:
    run = context.run
    most_words = max(1, punctuator.MOST_WORDS // len(run.parts))
    tasks = [
        Task(partial(_turns_of, part, most_words, run.recipe.data, run.forgotten), part.files) for part in run.parts
    ]
    turns = [turn for found in run.map_shards(context, tasks) for turn in found]
    run.mirror.remove(context.folder / "receipts")  # they hold what callers said
    if learned := Punctuator.learned(turns):
        learned.save(context.folder)
    return {"words": sum(len(turn.split()) for turn in turns), "learned": bool(learned)}


def _describe_punctuator(done: Summary) -> str:
    if done["learned"]:
        return f"learned from {done['words']:,} punctuated words"
    return f"none: it takes {punctuator.FEWEST_WORDS:,} punctuated words, and the data has {done['words']:,}"


def _learned_punctuator(context: Context[TapeRecipe]) -> list[Path]:
    return context.files("punctuator", punctuator.FILE) if "punctuator" in context.inputs else []


def _tapes_of(
    part: Part, recipe: TapeRecipe, judge_cache: Path, forgotten: frozenset[str], learned: list[Path], path: Path
) -> Summary:
    rewriter = open_judge(recipe.rewrite, judge_cache) if recipe.rewrite else None
    marker = Punctuator.found_in(learned[0].parent) if learned else None
    made = make_tapes(part, recipe.calls, recipe.speech, rewriter, perception=recipe.tape.perception, punctuator=marker)
    made.tapes = [tape for tape in made.tapes if not forgotten & keys_of({"id": tape.id})]
    if made.tapes:
        write_tapes(made.tapes, path)
    kinds = Counter(f"{tape.origin}s" for tape in made.tapes)
    return {"labels": kinds, "bad": list(map(asdict, made.bad)), "filtered": made.filtered, "tally": made.tally}


def _tapes(context: Context[TapeRecipe]) -> Summary:
    run, tasks, learned = context.run, [], _learned_punctuator(context)
    for index, part in enumerate(run.parts):
        path = context.folder / f"{index:05d}.parquet"
        work = partial(_tapes_of, part, run.recipe, run.workdir.judge_cache, run.forgotten, learned, path)
        tasks.append(Task(work, [*part.files, *learned], path))
    # One task at a time keeps to the endpoint's concurrency.
    parts = run.map_shards(context, tasks, workers=1 if run.recipe.rewrite and run.recipe.rewrite.url else None)
    filtered = sum((Counter(part["filtered"]) for part in parts), Counter[str]())
    note = f"; chats left out: {', '.join(f'{n} for {why}' for why, n in filtered.most_common())}" if filtered else ""
    if note and not any(part["labels"] for part in parts):
        raise TurncueError(f"no dialogue made a tape{note}")
    summary = corpus.combine_summaries(context, parts)
    return summary | {"note": summary["note"] + note}


def _version(context: Context[TapeRecipe]) -> Summary:
    shards = context.files("tapes", "*.parquet")
    described = list(corpus.described(context, shards, ["source", "group"]))
    split_of = assign_tape_splits(described, context.run.recipe.data)
    return corpus.version_dataset(
        context, shards, lambda table: [split_of[group] for group in table["group"].to_pylist()]
    )


def _rows_of(recipe: TapeRecipe, folder: Path, shard: Shard) -> list[Any]:
    from turncue.tape.training.windows import write_rows
    from turncue.tape.vocabulary import Vocabulary

    rng = corpus.shard_rng(recipe.seed, stem := folder / shard.stem)
    tapes, split = read_tapes(shard.open()), shard.stem.split("-")[0]
    return write_rows(tapes, split, Vocabulary(recipe.model, recipe.tape), rng, stem)


def _windows(context: Context[TapeRecipe]) -> Summary:
    shards, pool = context.files("version", f"{DATASET}/*.parquet"), context.run.pool(context)
    written = pool.map_files(shards, partial(_rows_of, context.run.recipe, context.folder), "{}-*")
    return {"rows": [rows for own in written for rows in own]}


def _describe_windows(done: Summary) -> str:
    lines = []
    for source in dict.fromkeys(rows["source"] for rows in done["rows"]):
        own = [rows for rows in done["rows"] if rows["source"] == source and rows["split"] == "train"]
        if own:
            counts = np.sum([[rows["responses"], *rows["transitions"]] for rows in own], axis=0)
            shares = (f"{name} {n / counts.sum():.2%}" for name, n in zip(("text", *Token), counts, strict=True))
            lines.append(f"\n  {source}: {counts.sum():,} targets to train on; {', '.join(shares)}")
    return f"{sum(rows['count'] for rows in done['rows'])} rows{''.join(lines)}"


def _train(context: Context[TapeRecipe]) -> Summary:
    from turncue.tape.training.sac import tape_setup

    recipe, windows = context.run.recipe, context.inputs["windows"]
    rows = context.run.mirror.streamed(windows.folder)
    setup = partial(tape_setup, recipe.model, recipe.tape, rows, windows.summary["rows"], recipe.train)
    return training.fit(context, setup)


def _export(context: Context[TapeRecipe]) -> Summary:
    trained, punctuators = context.inputs["train"].folder / TRAINED, _learned_punctuator(context)
    write = partial(_write_bundle, context.run.recipe, trained, punctuators)
    return release.export(context, write, [trained, *punctuators])


def _write_bundle(recipe: TapeRecipe, trained: Path, punctuators: list[Path], folder: Path) -> Summary:
    from turncue.pretrained.loading import load_trained, save_pretrained
    from turncue.pretrained.tensors import move_to_disk
    from turncue.tape.vocabulary import untuned

    model, vocabulary = untuned(recipe.model, recipe.tape)
    move_to_disk(model, folder.parent)
    load_trained(model, trained, "model.")
    files = save_pretrained(folder, model, vocabulary.tokenizer)
    for learned in punctuators:
        files[learned.name] = digest(shutil.copyfile(learned, folder / learned.name))
    TapeManifest(files=files, tape=recipe.tape, speech=recipe.speech).write(folder)
    return release.exported_sizes(model, folder)


def _scores_of(
    name: str, recipe: TapeRecipe, limits: TapeEvaluation, folder: Path, listed: list[Any], device: Device
) -> Summary:
    from turncue.tape.evaluation.scoring import score
    from turncue.tape.training.windows import sources_in
    from turncue.tape.vocabulary import untuned

    model, vocabulary = untuned(name, recipe.tape)
    model.to(device.open(), device.dtype(recipe.compute.precision))
    return score(model, vocabulary, sources_in(folder, listed, "test"), limits)


def _scored(context: Context[TapeRecipe], bundle: Path | None = None) -> Summary:
    run, windows, device = context.run, context.inputs["windows"], context.run.device()
    name, limits = str(bundle or run.recipe.model), run.recipe.evaluate
    if not bundle:
        fewer = min(limits.max_call_tokens, limits.max_untuned_call_tokens)
        limits = limits.model_copy(update={"max_call_tokens": fewer})
    work = partial(_scores_of, name, run.recipe, limits, windows.folder, windows.summary["rows"], device)
    return run.map_shards(context, [Task(work, [windows.folder, *filter(None, [bundle])])], device.resource)[0]


def _headline(scores: Summary) -> dict[str, float]:
    return {name: found["value"] for name, found in scores.items() if name != "sources"}


def _dialogues(run: Run[TapeRecipe]) -> list[Any]:
    return [
        corpus.input_files(file for part in run.parts for file in part.files),
        [(part.source, part.user_channel) for part in run.parts],
        sorted(run.forgotten),
    ]


PUNCTUATOR = Stage[TapeRecipe](
    "punctuator",
    needs=(),
    settings=lambda run: [_dialogues(run), run.recipe.data.model_dump(include={"sources", "dev_share", "test_share"})],
    work=_punctuator,
    describe=_describe_punctuator,
    applies=lambda run: run.recipe.calls.learns_punctuator,
)
TAPES = Stage[TapeRecipe](
    "tapes",
    needs=("punctuator",),
    settings=lambda run: [
        _dialogues(run),
        run.recipe.tape.perception,
        run.recipe.model_dump(include={"calls": True, "speech": {"recogniser", "language", "beams"}}),
        run.recipe.rewrite and run.recipe.rewrite.identity,
        run.recipe.data.max_bad_share,
    ],
    work=_tapes,
    describe=lambda done: corpus.describe_counts(done["labels"]) + done["note"] + corpus.bad_row_lines(done),
)
VERSION = replace(corpus.VERSION, needs=("tapes",), work=_version)
WINDOWS = Stage[TapeRecipe](
    "windows",
    needs=("version",),
    settings=lambda run: [run.recipe.model, run.recipe.tape, run.recipe.seed],
    work=_windows,
    describe=_describe_windows,
)
UNTUNED = Stage[TapeRecipe](
    "untuned",
    needs=("windows",),
    settings=lambda run: [run.recipe.evaluate, run.recipe.compute.precision],
    work=_scored,
    describe=lambda done: release.describe_figures(_headline(done)),
)
TRAIN = Stage[TapeRecipe](
    "train",
    needs=("windows",),
    settings=lambda run: [run.recipe.train, training.common_settings(run)],
    work=_train,
    describe=training.describe_training,
)
# Like HiThink's, the model is tuned from a pretrained one, so it is exported and scored in the same way.
EXPORT = replace(
    hithink.EXPORT,
    needs=("punctuator", "train"),
    settings=lambda run: run.recipe.speech,
    work=_export,
)
EVALUATE = replace(
    hithink.EVALUATE,
    needs=("version", "windows", "untuned", "export"),
    work=partial(release.beside_untuned, _scored, _headline),
)
