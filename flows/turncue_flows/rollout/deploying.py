"""`turncue deploy`: finds the model and a test set, and ships it."""

import tempfile
from functools import partial
from pathlib import Path

from turncue import TurncueError, bundle
from turncue.canary.config import CanaryConfig, Comparison
from turncue.core.runtime import require_extra
from turncue.corpus.rules import DataConfig
from turncue_flows import registry
from turncue_flows.core import console
from turncue_flows.registry import Version
from turncue_flows.registry.registration import register_bundle
from turncue_flows.rollout import shipping
from turncue_flows.rollout.store import Store
from turncue_flows.storage import versioning
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.workdir import Workdir


def entry_of(ref: str, workdir: Workdir, unless_champion: bool) -> Version:
    """A bundle that is not in the registry is put there."""
    if unless_champion:
        workdir.create()
        ref = registry.aliases(registry.connect(workdir, create=True)).get(registry.CHAMPION, ref)
    if ref.isdigit() or is_alias(ref) or ref.startswith("models:"):
        entry = registry.find_version(registry.connect(workdir), ref)
        if entry.name not in registry.NAMES.values():
            raise TurncueError(f"{ref}: only versions of {', '.join(registry.NAMES.values())} are deployed")
        return entry
    return register_bundle(bundle.resolve(ref), workdir)


def is_alias(ref: str) -> bool:
    return ref in (registry.CHAMPION, registry.CHALLENGER) or (ref.startswith("models:") and "@" in ref)


def deploy(
    entry: Version, data: DataConfig, config: CanaryConfig, workdir: Workdir, at_once: bool, by_name: bool = True
) -> shipping.Shipment:
    """Without `data.paths`, the test set is the model's own."""
    store = Store(registry.connect(workdir), entry.name)
    if entry.name != registry.MODEL_NAME:
        return shipping.ship_without_canary(store, entry, at_once)
    if not at_once:
        return shipping.ship(store, entry, config, partial(_compare, entry, data, config, workdir), by_name)
    if store.rollout():
        raise TurncueError("a rollout is under way; end it first with turncue rollback")
    if not by_name and (refusal := shipping.refusal_if_withdrawn(store, entry)):
        return refusal
    return shipping.promote(store, entry.version, "became champion unchecked, by turncue deploy --now")


def _compare(entry: Version, data: DataConfig, config: CanaryConfig, workdir: Workdir, champion: str) -> Comparison:
    require_extra("train", "the offline gate")
    from turncue.canary import offline
    from turncue.corpus.forgotten import marked_in
    from turncue.corpus.labelling.checking import Corrections
    from turncue.evaluation.scoring import labelled_rows
    from turncue_flows.storage.corrections import corrections_at

    checked, forgotten = corrections_at(data.corrections, workdir), marked_in(workdir.root)
    refs = {offline.CHALLENGER: entry.uri, offline.CHAMPION: champion}
    bundles, local = {role: bundle.resolve(ref) for role, ref in refs.items()}, Mirror(workdir.root).local_data
    with tempfile.TemporaryDirectory(prefix="turncue-") as scratch, console.progress("compare", "batches") as advance:
        if paths := list(map(local, data.paths)):
            rows = labelled_rows(paths, data, None, console.notice, advance, Corrections(checked.read()), forgotten)
        else:
            owner = entry if "dataset" in entry.tags else registry.find_version(registry.connect(workdir), champion)
            rows = offline.dataset_rows(_test_split(owner, Path(scratch), workdir), config.max_test_rows)
        gate_set = list(offline.dataset_rows(checked.gate_files(), config.max_test_rows))
        reference = list(map(local, config.reference_places))
        return offline.compare(bundles, rows, reference, config, data, gate_set, forgotten)


def _test_split(entry: Version, scratch: Path, workdir: Workdir) -> list[Path]:
    if "dataset" not in entry.tags:
        raise TurncueError("neither model was trained with this registry, so give a test set with --data")
    dataset = workdir.datasets / entry.tags["data_hash"]
    if not dataset.is_dir():
        versioning.restore(entry.tags, dataset := scratch / "dataset")
    if not (shards := sorted(dataset.glob("test-*.parquet"))):
        raise TurncueError(f"version {entry.version} was calibrated on all its turns, so give a test set with --data")
    return shards
