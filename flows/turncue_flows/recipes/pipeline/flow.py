"""The flow: from data to a registered model, for each kind of model."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from turncue.core.errors import TurncueError
from turncue.corpus.labelling.teachers import check_teachers
from turncue.evaluation.gate import gate_failures, tuning_failures
from turncue.hithink.config import HiThinkGate
from turncue.tape.config import TapeGate
from turncue.tape.format.entries import Token
from turncue_flows import registry
from turncue_flows.core import console
from turncue_flows.recipes.pipeline.code_digest import code_digest
from turncue_flows.recipes.pipeline.pruning import prune
from turncue_flows.recipes.pipeline.room_check import RoomCheck
from turncue_flows.recipes.pipeline.run import Run
from turncue_flows.recipes.pipeline.stage import Stage
from turncue_flows.recipes.pipeline.stages import corpus, examples, hithink, intent, release, shipping, tape, training
from turncue_flows.recipes.recipe import AudioRecipe, BaseRecipe, HiThinkRecipe, TapeRecipe
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.records import Summary, fingerprint
from turncue_flows.storage.workdir import Workdir

REGISTER, CANARY = "register", "canary"


class Flow(NamedTuple):
    check: Callable[[Run[Any]], None]  # refuses what cannot work, before any work
    stages: Sequence[Stage[Any]]
    gate: shipping.Gate


def _check_models(*names: str | None) -> None:
    for name in filter(None, names):
        from turncue.pretrained.loading import config_of

        config_of(name)


def _check_audio(run: Run[Any]) -> None:
    recipe: AudioRecipe = run.recipe
    run.batches  # noqa: B018 - finding the data checks it
    run.corrections  # noqa: B018
    check_teachers(recipe.label)
    if recipe.intent:
        _check_models(recipe.intent.scorer, recipe.intent.judge.local_model)


def _check_turnfsm(run: Run) -> None:
    _check_audio(run)
    shipping.check_reference(run)
    if run.recipe.evaluate.smart_turn:
        from turncue.pretrained.smart_turn import model_file

        model_file()
    if not run.start_weights:
        from turncue.turnfsm.model.pretrained import architecture_of

        architecture_of(run.recipe.model)


def _check_hithink(run: Run[HiThinkRecipe]) -> None:
    from turncue.hithink.networks import family_of

    _check_audio(run)
    family_of(run.recipe.model.name)


def _check_tape(run: Run[TapeRecipe]) -> None:
    run.parts  # noqa: B018 - finding the data checks it
    from turncue.tape.vocabulary import Vocabulary

    Vocabulary(run.recipe.model, run.recipe.tape)
    _check_models(run.recipe.rewrite.local_model if run.recipe.rewrite else None)


def _hithink_gate(done: Summary, gate: HiThinkGate) -> list[str]:
    samples = done["tuned"]["samples"]
    return tuning_failures(done["metrics"], "label_accuracy", gate.min_label_accuracy, samples, "samples")


def _tape_gate(done: Summary, gate: TapeGate) -> list[str]:
    transitions = sum(
        sum(source["confusion"][token].values()) for source in done["tuned"]["sources"].values() for token in Token
    )
    return tuning_failures(done["metrics"], "turn_taking_f1", gate.min_turn_taking_f1, transitions, "transitions")


FLOWS = {
    "turnfsm": Flow(
        _check_turnfsm,
        [
            *(corpus.INGEST, corpus.LABEL, intent.INTENT, corpus.VERSION),
            *(examples.SCENES, training.ENCODER, examples.FEATURES, training.ALIGN, training.TRAIN, training.TUNE),
            *(release.EXPORT, release.EVALUATE),
        ],
        lambda done, gate: gate_failures(done["metrics"], gate),
    ),
    "hithink": Flow(
        _check_hithink,
        [
            *(corpus.INGEST, corpus.LABEL, intent.INTENT, intent.SAMPLES, intent.FILTER, corpus.VERSION),
            *(hithink.UNTUNED, hithink.EXAMPLES, hithink.TRAIN, hithink.EXPORT, hithink.EVALUATE),
        ],
        _hithink_gate,
    ),
    "tape": Flow(
        _check_tape,
        [tape.PUNCTUATOR, tape.TAPES, tape.VERSION, tape.WINDOWS, tape.UNTUNED, tape.TRAIN, tape.EXPORT, tape.EVALUATE],
        _tape_gate,
    ),
}


def run_recipe(
    recipe: BaseRecipe, workdir: Workdir, until: str = CANARY, after_stages: Callable[[Run[Any]], None] = lambda _: None
) -> dict[str, Any]:
    """Returns the registered version, or with `until` what that stage left."""
    flow = FLOWS[recipe.kind]
    names = [stage.name for stage in flow.stages] + [REGISTER, CANARY]
    if until not in names:
        raise TurncueError(f"{until}: no such stage; they are {', '.join(names)}")
    with ExitStack() as services:
        if (mirror := Mirror.of(workdir.root, recipe.storage)).uri:
            # Another machine may have pruned S3, and a record here must not outlive its files there.
            prune(workdir.stages, mirror, recipe.cache_days)
        code = fingerprint([code_digest(stage.work, Run) for stage in flow.stages])
        flow.check(run := Run(recipe, workdir, mirror, services, code))
        workdir.create()
        planned = names[: names.index(until) + 1]
        left_out = {stage.name for stage in flow.stages if not stage.applies(run)}
        room = RoomCheck([name for name in planned if name not in left_out])
        for stage in flow.stages[: len(planned)]:
            if stage.name in left_out:
                console.say(f"{stage.name:<9} not part of this recipe")
                continue
            started = time.monotonic()
            result = run.results[stage.name] = stage.ensure(run, run.results, room.require)
            took = "unchanged" if result.skipped else f"{time.monotonic() - started:.0f} s"
            console.say(f"{stage.name:<9} [{took}] {stage.describe(result.summary)}")
        after_stages(run)
        if until not in (REGISTER, CANARY):
            return {"stages": {name: str(result.folder) for name, result in run.results.items()}}
        with registry.errors_about("the model is finished, and the same command will register it"):
            entry, registered = shipping.register(run, flow.gate)
            if until == CANARY:
                registered |= shipping.canary(run, entry)
        prune(workdir.stages, Mirror(workdir.root), recipe.cache_days)
        return registered
