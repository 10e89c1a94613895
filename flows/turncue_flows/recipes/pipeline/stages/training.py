"""The stages that train: the encoder, stage one (align), stage two (train), and all of the network at once (tune)."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turncue.core.errors import TurncueError
from turncue_flows.recipes.pipeline.stage import DATASET, Context, Stage
from turncue_flows.storage.records import TRAINED, Summary
from turncue_flows.storage.streaming import read_parquet

if TYPE_CHECKING:
    from turncue.turnfsm.setups import Lineage
    from turncue_flows.recipes.pipeline.run import Run

NAMES = ("encoder", "align", "train", "tune")
_TRAINING_ROWS = f"{DATASET}/train-*.parquet"


def lineage_of(context: Context) -> "Lineage":
    from turncue.turnfsm.setups import Lineage

    trained = tuple(context.inputs[name].folder / TRAINED for name in NAMES if name in context.inputs)
    recipe = context.run.recipe
    share = recipe.tune.share if recipe.tune and "tune" in context.inputs else 1
    return Lineage(recipe.model, context.run.start_bundle, trained, share)


def _require_transcripts(context: Context) -> None:
    """Checked before the encoder trains too, so that nobody waits for it only to be stopped."""
    shards = context.streamed(context.files("version", _TRAINING_ROWS))
    if not any(len(read_parquet(shard, ["text"]).drop_null()) for shard in shards):
        raise TurncueError("align needs training rows with text; add transcripts, or pass --set align=null")


def fit(context: Context[Any], setup: Callable[[], Any], reads: Sequence[Path] = ()) -> Summary:
    """Trains by the recipe's section that has the stage's name."""
    device = context.run.device()  # starts Ray, which must come before it is imported
    from turncue_flows.recipes.pipeline import fitting

    return fitting.fit(context, setup, reads, device)


def _fit_turnfsm(context: Context, setup: Callable[..., Any], examples_from: str) -> Summary:
    examples, lineage = context.run.mirror.streamed(context.inputs[examples_from].folder), lineage_of(context)
    schedule = getattr(context.run.recipe, context.name)
    return fit(context, partial(setup, lineage, examples, schedule), lineage.files)


def _encoder(context: Context) -> Summary:
    if context.run.recipe.align:
        _require_transcripts(context)
    from turncue.turnfsm.setups import distillation

    return _fit_turnfsm(context, distillation, "scenes")


def _align(context: Context) -> Summary:
    _require_transcripts(context)
    from turncue.turnfsm.setups import alignment

    return _fit_turnfsm(context, alignment, "features")


def _train(context: Context) -> Summary:
    from turncue.turnfsm.setups import state_prediction

    return _fit_turnfsm(context, state_prediction, "features")


def _tune(context: Context) -> Summary:
    from turncue.turnfsm.setups import end_to_end

    return _fit_turnfsm(context, end_to_end, "scenes")


def common_settings(run: "Run[Any]") -> list[Any]:
    return [run.recipe.seed, run.recipe.compute.model_dump(exclude={"threads", "max_failures"})]


def describe_training(done: Summary) -> str:
    losses = ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in done["losses"].items())
    kept = f", best at step {done['best_step']}" if done["best_step"] != done["steps"] else ""
    return f"{done['steps']} steps on {done['trainable']:,} weights{kept}; {losses}"


ENCODER = Stage(
    "encoder",
    needs=("version", "scenes"),
    settings=lambda run: [run.recipe.encoder, run.recipe.model.encoder, common_settings(run)],
    work=_encoder,
    describe=describe_training,
    applies=lambda run: not run.recipe.start_from,
)
ALIGN = Stage(
    "align",
    needs=("version", "features"),
    settings=lambda run: [run.recipe.align, run.recipe.model.model_dump(exclude={"states"}), common_settings(run)],
    work=_align,
    describe=describe_training,
    applies=lambda run: not run.recipe.start_from and run.recipe.align is not None,
)
TRAIN = Stage(
    "train",
    needs=("features", "align"),
    settings=lambda run: [run.recipe.train, run.recipe.model, common_settings(run)],
    work=_train,
    describe=describe_training,
    applies=lambda run: run.recipe.train is not None,
)
TUNE = Stage(
    "tune",
    needs=("scenes", "encoder", "align", "train"),
    settings=lambda run: [
        run.recipe.tune and run.recipe.tune.model_dump(exclude={"share"}),  # which only export needs
        run.recipe.model,
        run.start_weights,
        common_settings(run),
    ],
    work=_tune,
    describe=describe_training,
    applies=lambda run: run.recipe.tune is not None,
)
