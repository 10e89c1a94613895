"""What the stages of one run share."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

from filelock import FileLock

from turncue import bundle
from turncue.bundle.policy import SleepConfig
from turncue.core.device import Device, choose_for_cluster
from turncue.core.errors import TurncueError
from turncue.corpus.corrections import CorrectionFile
from turncue.corpus.forgotten import MARKS, marked_in
from turncue.corpus.labelling.checking import Corrections
from turncue.corpus.readers.batches import Batch
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.sample import sample_corpus
from turncue.tape.data.sources import Part, find_parts, sample_dialogues
from turncue.turnfsm.manifest import TurnFSMManifest
from turncue_flows import registry
from turncue_flows.compute import cluster, shards
from turncue_flows.core import console
from turncue_flows.recipes.pipeline.stage import POINTER, Context, Result, fetch
from turncue_flows.recipes.recipe import OfKind
from turncue_flows.registry.tracking import Tracker
from turncue_flows.storage import versioning
from turncue_flows.storage.corrections import corrections_at
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.records import fingerprint
from turncue_flows.storage.workdir import Workdir


class Run(Generic[OfKind]):
    """Ray and MLflow start only when a stage asks for them."""

    recipe: OfKind

    def __init__(self, recipe: OfKind, workdir: Workdir, mirror: Mirror, services: ExitStack, code: str = "") -> None:
        self.recipe, self.workdir, self.mirror, self._services = recipe, workdir, mirror, services
        self.code = code  # a digest of the code of all its stages
        self.results: dict[str, Result] = {}
        self.paths = [self.mirror.local_data(path) for path in recipe.data.paths]

    @cached_property
    def forgotten(self) -> frozenset[str]:
        """The keys that the workdir, its copy in S3 or a folder of the data marks."""
        self.mirror.pull(self.workdir.root / MARKS)
        return marked_in(self.workdir.root, *self.paths)

    @cached_property
    def batches(self) -> list[Batch]:
        return find_batches(self.paths or [sample_corpus()], console.notice, self.forgotten)

    @cached_property
    def correction_file(self) -> CorrectionFile:
        return corrections_at(self.recipe.data.corrections, self.workdir)

    @cached_property
    def corrections(self) -> Corrections:
        """As they were when the run began, since someone may be reviewing meanwhile."""
        return Corrections(self.correction_file.read())

    @cached_property
    def parts(self) -> list[Part]:
        """The same for a tape recipe, whose data is dialogues."""
        return find_parts(self.paths or [sample_dialogues()], self.recipe.data, console.notice)

    @cached_property
    def start_bundle(self) -> Path | None:
        ref = getattr(self.recipe, "start_from", None)
        return self.share_bundle(bundle.resolve(ref)) if ref else None

    @cached_property
    def start_weights(self) -> str | None:
        """Their digest."""
        return bundle.read_as(TurnFSMManifest, self.start_bundle).weights_digest if self.start_bundle else None

    @cached_property
    def sleep(self) -> SleepConfig | None:
        """The recipe's, or else that of the model that it starts from."""
        inherited = bundle.read_as(TurnFSMManifest, self.start_bundle).sleep if self.start_bundle else None
        return getattr(self.recipe, "sleep", None) or inherited

    def share_bundle(self, folder: Path) -> Path:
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

    def is_one_machine(self) -> bool:
        if "RAY_ADDRESS" in os.environ:
            self.connect()
        return cluster.is_one_machine()

    def pool(self, context: Context[OfKind], resource: str | None = None, workers: int | None = None) -> shards.Pool:
        self.connect()
        workers, frees_disk = workers or self.recipe.data_workers, bool(self.mirror.uri) and not self.is_one_machine()
        receipts = context.folder / "receipts"
        return shards.Pool(context.name, receipts, self.mirror, self.workdir.log, workers, resource, frees_disk)

    def map_shards(
        self,
        context: Context[OfKind],
        tasks: Sequence[shards.Task],
        resource: str | None = None,
        workers: int | None = None,
    ) -> list[Any]:
        return self.pool(context, resource, workers).run(tasks)

    @cached_property
    def dataset_tags(self) -> dict[str, str]:
        """All that `versioning.restore` needs."""
        fetch(self, [f"version/{POINTER}"])
        return {
            "data_hash": self.results["version"].key,
            "dataset": (self.results["version"].folder / POINTER).read_text("utf-8"),
            "storage": versioning.storage_of(self.workdir.datasets, self.recipe.storage),
        }

    @cached_property
    def tracker(self) -> Tracker:
        incidental: dict[str, Any] = dict.fromkeys(("data_workers", "cache_days", "check_room", "canary"), True)
        settings = self.recipe.model_dump(mode="json", exclude=incidental | {"compute": {"threads"}, "data": {"paths"}})
        settings["data_hash"] = self.results["version"].key
        identity = fingerprint([settings, self.start_weights, self.code])
        tracker = Tracker(self.workdir, identity, self.recipe.name, settings)
        tracker.log_dataset(self.dataset_tags, self.results["version"].summary["splits"])

        @self._services.push
        def finish(failure: object, *_: object) -> None:
            with suppress(TurncueError), registry.errors_about("MLflow"):
                tracker.finish("FAILED" if failure else "FINISHED")

        return tracker
