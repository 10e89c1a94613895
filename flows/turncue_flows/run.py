"""The flow: from recordings to a registered model."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from turncue import bundle
from turncue.corpus.sample import sample_corpus
from turncue.corpus.sources import Batch, find_batches
from turncue.device import Device, choose_for_cluster
from turncue.errors import TurncueError
from turncue_flows import cluster, console, registry, shards
from turncue_flows.mirror import Mirror
from turncue_flows.recipe import Recipe
from turncue_flows.stages import corpus, examples, release, shipping, training
from turncue_flows.stages.base import Context, Result, fingerprint
from turncue_flows.stages.pruning import prune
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
REGISTER, CANARY = "register", "canary"


class Run:
    """What the stages of one run share. Ray and MLflow start only when a stage asks for them."""

    recipe: Recipe
    batches: list[Batch]
    start_bundle: Path | None
    start_weights: str | None  # their digest

    def __init__(self, recipe: Recipe, workdir: Workdir, mirror: Mirror, services: ExitStack) -> None:
        self.recipe, self.workdir, self.mirror, self._services = recipe, workdir, mirror, services
        self.results: dict[str, Result] = {}
        self.batches = find_batches([self.mirror.local_data(path) for path in recipe.data.paths] or [sample_corpus()])
        self.start_bundle = self.shared(bundle.resolve(recipe.start_from)) if recipe.start_from else None
        self.start_weights = bundle.read_manifest(self.start_bundle).weights_digest if self.start_bundle else None
        if recipe.label.teacher or recipe.evaluate.smart_turn:
            from turncue.smart_turn import model_file

            model_file()
        if not recipe.start_from:
            from turncue.model.pretrained import architecture_of

            architecture_of(recipe.model)

    def shared(self, folder: Path) -> Path:
        """A bundle, where every worker can find it."""
        manifest = bundle.read_manifest(folder)
        if not self.mirror.uri and "RAY_ADDRESS" not in os.environ:
            return folder
        copy = self.workdir.stages / f"model-{bundle.digest(folder / bundle.MANIFEST)[:12]}"
        self.workdir.create()
        copy.mkdir(parents=True, exist_ok=True)
        with FileLock(copy / "lock"):
            for name in (*manifest.files, bundle.MANIFEST):
                if not (copy / name).exists():
                    Path(shutil.copyfile(folder / name, copy / "copy.partial")).rename(copy / name)
        self.mirror.push_missing(copy)
        # Marks it as used, here and there.
        (copy / bundle.MANIFEST).touch()
        self.mirror.push(copy / bundle.MANIFEST)
        return copy

    @cached_property
    def dataset(self) -> Path:
        """On this machine."""
        self.mirror.pull(folder := self.results["version"].folder / corpus.DATASET)
        return folder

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

    def map_shards(self, context: Context, tasks: Sequence[shards.Task], resource: str | None = None) -> list[Any]:
        self.connect()
        receipts = context.folder / "receipts"
        return shards.map_shards(
            context.name, tasks, receipts, self.mirror, self.workdir.log, self.recipe.data_workers, resource
        )

    @cached_property
    def tracker(self) -> Tracker:
        settings = self.recipe.model_dump(
            mode="json",
            exclude={
                "data_workers": True,
                "cache_days": True,
                "canary": True,
                "compute": {"threads"},
                "data": {"paths"},
            },
        )
        settings["data_hash"] = self.results["version"].key
        # Each as one value, since a pattern's `*` cannot be in the name of an MLflow parameter.
        for section, name in (("data", "sources"), ("train", "pause_weights")):
            settings[section][name] = str(settings[section][name])
        tracker = Tracker(self.workdir, fingerprint([settings, self.start_weights]), self.recipe.name, settings)

        @self._services.push
        def finish(failure: object, *_: object) -> None:
            with suppress(TurncueError), registry.errors_about("MLflow"):
                tracker.finish("FAILED" if failure else "FINISHED")

        return tracker


def run_recipe(recipe: Recipe, workdir: Workdir, until: str = CANARY) -> dict[str, Any]:
    """Returns the registered version, or with `until` what that stage left."""
    names = [stage.name for stage in STAGES] + [REGISTER, CANARY]
    if until not in names:
        raise TurncueError(f"{until}: no such stage; they are {', '.join(names)}")
    with ExitStack() as services:
        if (mirror := Mirror.of(workdir.root, recipe.storage)).uri:
            # Another machine may have pruned S3, and a record here must not outlive its files there.
            prune(workdir.stages, mirror, recipe.cache_days)
        run = Run(recipe, workdir, mirror, services)
        workdir.create()
        for stage in STAGES[: names.index(until) + 1]:
            if not stage.applies(run):
                console.say(f"{stage.name:<9} not part of this recipe")
                continue
            started = time.monotonic()
            result = run.results[stage.name] = stage.ensure(run, run.results)
            took = "unchanged" if result.skipped else f"{time.monotonic() - started:.0f} s"
            console.say(f"{stage.name:<9} [{took}] {stage.describe(result.summary)}")
        if until not in (REGISTER, CANARY):
            return {"stages": {name: str(result.folder) for name, result in run.results.items()}}
        with registry.errors_about("the model is finished, and the same command will register it"):
            entry, registered = shipping.register(run)
            registered |= shipping.canary(run, entry) if until == CANARY else {}
        prune(workdir.stages, Mirror(workdir.root, None), recipe.cache_days)
        return registered
