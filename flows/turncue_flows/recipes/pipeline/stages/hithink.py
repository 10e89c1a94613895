"""Training, export and evaluation of HiThink's audio language model."""

from functools import partial
from pathlib import Path
from typing import Any

from turncue.bundle.policy import default_policies
from turncue.core.device import Device
from turncue.corpus.schema import read_rows
from turncue.evaluation.traces import thinned
from turncue.hithink.manifest import HiThinkManifest
from turncue_flows.compute.shards import Task
from turncue_flows.recipes.pipeline.stage import DATASET, Context, Stage
from turncue_flows.recipes.pipeline.stages import release, training
from turncue_flows.recipes.pipeline.stages.corpus import TEST_ROWS
from turncue_flows.recipes.recipe import HiThinkRecipe
from turncue_flows.storage.records import TRAINED, Summary

# A label is renewed every 240 ms, so only after this long is it sure to have heard the silence.
_MIN_SILENCE_S = 0.32


def _train(context: Context[HiThinkRecipe]) -> Summary:
    from turncue.hithink.objective import labelling_setup

    recipe, dataset = context.run.recipe, context.inputs["version"].folder / DATASET
    setup = partial(labelling_setup, recipe.model, dataset, context.folder, recipe.train)
    return training.fit(context, setup, [dataset])


def _export(context: Context[HiThinkRecipe]) -> Summary:
    from turncue.hithink.networks import load_network
    from turncue.pretrained.loading import load_trained, save_pretrained

    config, folder = context.run.recipe.model, context.folder / release.BUNDLE
    (network := load_network(config.name, config.hearing)).add_lora(config.lora_rank)
    load_trained(network, context.inputs["train"].folder / TRAINED, "network.")
    network.merge_lora()
    slower = {"min_silence_s": _MIN_SILENCE_S}
    thresholds = {name: policy.model_copy(update=slower) for name, policy in default_policies().items()}
    files = save_pretrained(folder, network.model, network.processor)
    HiThinkManifest(files=files, hearing=config.hearing, thresholds=thresholds).write(folder)
    return release.exported_sizes(network, folder)


def _answers(shards: list[Path], share: float, bundle: Path | None, recipe: HiThinkRecipe, device: Device) -> list[Any]:
    from turncue.hithink.networks import Whisper, load_network
    from turncue.hithink.scoring import answers

    name, dtype = str(bundle or recipe.model.name), device.dtype(recipe.compute.precision)
    network = load_network(name, recipe.model.hearing, dtype)
    if isinstance(network, Whisper):
        network.pads_to_30_s = not bundle  # an untuned Whisper does best on the padded input that it was trained on
    rows = thinned((row for shard in shards for row in read_rows(shard)), share)
    return answers(network.to(device.open()).eval(), rows)


def _scored(context: Context[HiThinkRecipe], bundle: Path | None = None) -> Summary:
    from turncue.hithink.scoring import Answer, scores

    run, version, device = context.run, context.inputs["version"], context.run.device()
    shards = context.files("version", TEST_ROWS)
    share = min(1, run.recipe.evaluate.max_test_rows / version.summary["splits"]["test"])
    work = partial(_answers, shards, share, bundle, run.recipe, device)
    (found,) = run.map_shards(context, [Task(work, [*shards, *filter(None, [bundle])])], device.resource)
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
TRAIN = Stage[HiThinkRecipe](
    "train",
    needs=("version",),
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
    reads=training.WEIGHTS,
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
    reads=[f"export/{release.BUNDLE}/*"],
)
