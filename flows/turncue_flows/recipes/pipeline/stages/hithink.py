"""Training, export and evaluation of HiThink's audio language model."""

from functools import partial
from pathlib import Path
from typing import Any

from turncue.bundle.policy import default_policies
from turncue.core.device import Device
from turncue.evaluation.traces import thinned
from turncue.hithink.config import AudioModelConfig
from turncue.hithink.manifest import HiThinkManifest
from turncue.training.records import File
from turncue_flows.compute.shards import Shard, Task
from turncue_flows.recipes.pipeline.stage import DATASET, Context, Stage
from turncue_flows.recipes.pipeline.stages import release, training
from turncue_flows.recipes.pipeline.stages.corpus import TEST_ROWS
from turncue_flows.recipes.recipe import HiThinkRecipe
from turncue_flows.storage.records import TRAINED, Summary
from turncue_flows.storage.streaming import read_parquet, rows_in

# A label is renewed every 240 ms, so only after this long is it sure to have heard the silence.
_MIN_SILENCE_S = 0.32


def _examples_of(folder: Path, shard: Shard) -> int:
    from turncue.hithink.objective import write_examples

    write_examples(rows := read_parquet(shard), folder / f"{shard.stem}.arrow")
    return len(rows)


def _examples(context: Context[HiThinkRecipe]) -> Summary:
    shards = [shard for split in ("train", "dev") for shard in context.files("version", f"{DATASET}/{split}-*.parquet")]
    return {"rows": sum(context.run.pool(context).map_files(shards, partial(_examples_of, context.folder), "{}.arrow"))}


def _train(context: Context[HiThinkRecipe]) -> Summary:
    from turncue.hithink.objective import labelling_setup

    recipe, examples = context.run.recipe, context.run.mirror.streamed(context.inputs["examples"].folder)
    return training.fit(context, partial(labelling_setup, recipe.model, examples, recipe.train))


def _write_bundle(config: AudioModelConfig, trained: Path, folder: Path) -> Summary:
    from turncue.hithink.networks import load_network
    from turncue.pretrained.loading import load_trained, save_pretrained
    from turncue.pretrained.tensors import move_to_disk

    move_to_disk(network := load_network(config.name, config.hearing), folder.parent)
    network.add_lora(config.lora_rank)
    load_trained(network, trained, "network.")
    network.merge_lora()
    slower = {"min_silence_s": _MIN_SILENCE_S}
    thresholds = {name: policy.model_copy(update=slower) for name, policy in default_policies().items()}
    files = save_pretrained(folder, network.model, network.processor)
    HiThinkManifest(files=files, hearing=config.hearing, thresholds=thresholds).write(folder)
    return release.exported_sizes(network, folder)


def _export(context: Context[HiThinkRecipe]) -> Summary:
    trained = context.inputs["train"].folder / TRAINED
    return release.export(context, partial(_write_bundle, context.run.recipe.model, trained), [trained])


def _answers(shards: list[File], share: float, bundle: Path | None, recipe: HiThinkRecipe, device: Device) -> list[Any]:
    from turncue.hithink.networks import Whisper, load_network
    from turncue.hithink.scoring import answers

    name, dtype = str(bundle or recipe.model.name), device.dtype(recipe.compute.precision)
    network = load_network(name, recipe.model.hearing, dtype)
    if isinstance(network, Whisper):
        network.pads_to_30_s = not bundle  # an untuned Whisper does best on the padded input that it was trained on
    return answers(network.to(device.open()).eval(), thinned(rows_in(shards), share))


def _scored(context: Context[HiThinkRecipe], bundle: Path | None = None) -> Summary:
    from turncue.hithink.scoring import Answer, scores

    run, version, device = context.run, context.inputs["version"], context.run.device()
    shards = context.streamed(context.files("version", TEST_ROWS))
    share = min(1, run.recipe.evaluate.max_test_rows / version.summary["splits"]["test"])
    work = partial(_answers, shards, share, bundle, run.recipe, device)
    (found,) = run.map_shards(context, [Task(work, [*filter(None, [bundle])])], device.resource)
    return scores(list(map(Answer._make, found)))


def _headline(scores: Summary) -> dict[str, float]:
    return {name: round(scores[name], 4) for name in ("label_accuracy", "word_error_rate")}


UNTUNED = Stage[HiThinkRecipe](
    "untuned",
    needs=("version",),
    settings=lambda run: [run.recipe.model.name, run.recipe.model.hearing.language, run.recipe.evaluate],
    work=_scored,
    describe=lambda done: release.describe_figures(_headline(done)),
)
EXAMPLES = Stage[HiThinkRecipe](
    "examples",
    needs=("version",),
    settings=lambda _: None,
    work=_examples,
    describe=lambda done: f"{done['rows']} rows that can each be fetched alone",
)
TRAIN = Stage[HiThinkRecipe](
    "train",
    needs=("examples",),
    settings=lambda run: [
        run.recipe.train,
        run.recipe.model.model_dump(exclude={"hearing": {"stop_on"}}),
        training.common_settings(run),
    ],
    work=_train,
    describe=training.describe_training,
)
EXPORT = Stage[Any](
    "export",
    needs=("train",),
    settings=lambda run: run.recipe.model,
    work=_export,
    describe=release.describe_export,
)
EVALUATE = Stage[Any](
    "evaluate",
    needs=("version", "untuned", "export"),
    settings=lambda run: run.recipe.name,
    work=partial(release.beside_untuned, _scored, _headline),
    describe=lambda done: release.describe_figures(done["metrics"]),
    reads=[release.DESCRIPTION],
)
