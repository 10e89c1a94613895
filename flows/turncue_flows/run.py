"""The flow: from recordings to a registered model."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from turncue import bundle
from turncue.corpus.sample import sample_corpus
from turncue.corpus.sources import Batch, find_batches
from turncue.device import Device, choose_for_cluster
from turncue.errors import TurncueError
from turncue_flows import cluster, console, shards
from turncue_flows.recipe import Recipe
from turncue_flows.stages import corpus, examples, release, training
from turncue_flows.stages.base import Context, Result, fingerprint
from turncue_flows.tracking import Tracker
from turncue_flows.workdir import Workdir

STAGES = (
    corpus.INGEST,
    corpus.LABEL,
    corpus.VERSION,
    examples.SCENES,
    training.ENCODER,
    examples.FEATURES,
    training.ALIGN,
    training.TRAIN,
    release.EXPORT,
    release.EVALUATE,
)
REGISTER = "register"


class Run:
    """What the stages of one run share. Ray and MLflow start only when a stage asks for them."""

    recipe: Recipe
    batches: list[Batch]
    start_bundle: Path | None
    start_weights: str | None  # their digest

    def __init__(self, recipe: Recipe, workdir: Workdir, services: ExitStack) -> None:
        self.recipe, self.workdir, self._services = recipe, workdir, services
        self.results: dict[str, Result] = {}
        self.batches = find_batches(recipe.data.paths or [sample_corpus()])
        self.start_bundle = bundle.resolve(recipe.start_from) if recipe.start_from else None
        self.start_weights = bundle.read_manifest(self.start_bundle).weights_digest if self.start_bundle else None
        if recipe.label.teacher or recipe.evaluate.smart_turn:
            from turncue.smart_turn import model_file

            model_file()
        if not recipe.start_from:
            from turncue.model.pretrained import architecture_of

            architecture_of(recipe.model)

    def connect(self) -> None:
        self._services.enter_context(cluster.connected(self.workdir.log))

    def device(self) -> Device:
        self.connect()
        import ray

        compute, resources = self.recipe.compute, ray.cluster_resources()
        device = choose_for_cluster(compute.device, resources)
        # A real cluster may still grow, so only the embedded one is known to be too small.
        if cluster.is_embedded() and (found := int(resources.get(device.resource or "CPU", 0))) < compute.workers:
            raise TurncueError(
                f"the recipe needs {compute.workers} {device.resource or 'CPU'}s and this machine has {found}; "
                "set RAY_ADDRESS to a cluster that has them"
            )
        return device

    def map_shards(
        self, context: Context, tasks: Sequence[Callable[[], Any]], resource: str | None = None
    ) -> list[Any]:
        self.connect()
        receipts = context.folder / "receipts"
        return shards.map_shards(context.name, tasks, receipts, self.workdir.log, self.recipe.data_workers, resource)

    @cached_property
    def tracker(self) -> Tracker:
        settings = self.recipe.model_dump(
            mode="json", exclude={"data_workers": True, "compute": {"threads"}, "data": {"paths"}}
        )
        settings["data_hash"] = self.results["version"].key
        # Each as one value, since a pattern's `*` cannot be in the name of an MLflow parameter.
        for section, name in (("data", "sources"), ("train", "pause_weights")):
            settings[section][name] = str(settings[section][name])
        tracker = Tracker(self.workdir, fingerprint([settings, self.start_weights]), self.recipe.name, settings)
        self._services.push(lambda failure, *_: tracker.finish("FAILED" if failure else "FINISHED"))
        return tracker


def run_recipe(recipe: Recipe, workdir: Workdir, until: str = REGISTER) -> dict[str, Any]:
    """Returns the registered version, or with `until` what that stage left."""
    names = [stage.name for stage in STAGES] + [REGISTER]
    if until not in names:
        raise TurncueError(f"{until}: no such stage; they are {', '.join(names)}")
    with ExitStack() as services:
        run = Run(recipe, workdir, services)
        workdir.create()
        for stage in STAGES[: names.index(until) + 1]:
            if not stage.applies(run):
                console.say(f"{stage.name:<9} not part of this recipe")
                continue
            started = time.monotonic()
            result = run.results[stage.name] = stage.ensure(run, run.results)
            took = "unchanged" if result.skipped else f"{time.monotonic() - started:.0f} s"
            console.say(f"{stage.name:<9} [{took}] {stage.describe(result.summary)}")
        if until == REGISTER:
            return release.register(run)
        return {"stages": {name: str(result.folder) for name, result in run.results.items()}}
