"""`turncue deploy`: finds the model and a test set, and ships it."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from turncue import TurncueError, bundle
from turncue.canary.config import CanaryConfig
from turncue.runtime import require_extra
from turncue_flows import console, registry, versioning
from turncue_flows.mirror import Mirror
from turncue_flows.registration import register_bundle
from turncue_flows.rollout import shipping, state
from turncue_flows.workdir import Workdir


def entry_of(ref: str, workdir: Workdir, unless_champion: bool) -> Any:
    """A bundle that is not in the registry is put there."""
    if unless_champion:
        workdir.create()
        ref = registry.aliases(registry.connect(workdir, create=True)).get(registry.CHAMPION, ref)
    if ref.isdigit() or ref in (registry.CHAMPION, registry.CHALLENGER) or ref.startswith("models:"):
        entry = registry.find_version(registry.connect(workdir), ref)
        if entry.name not in registry.NAMES.values():
            raise TurncueError(f"{ref}: only versions of {', '.join(registry.NAMES.values())} are deployed")
        return entry
    return register_bundle(bundle.resolve(ref), workdir)


def deploy(entry: Any, data: Sequence[str], config: CanaryConfig, workdir: Workdir, at_once: bool) -> shipping.Shipment:
    client = registry.connect(workdir)
    if entry.name != registry.MODEL_NAME:
        return shipping.ship_without_canary(client, entry, at_once)
    if not at_once:
        return shipping.ship(client, entry, config, lambda champion: _compare(entry, champion, data, config, workdir))
    if state.current(client):
        raise TurncueError("a rollout is under way; end it first with turncue rollback")
    return shipping.crowned(client, str(entry.version), "became champion unchecked, by turncue deploy --now")


def _compare(entry: Any, champion: Any, data: Sequence[str], config: CanaryConfig, workdir: Workdir) -> dict[str, Any]:
    require_extra("train", "the offline gate")
    from turncue.canary import offline
    from turncue.corpus.rules import DataConfig
    from turncue.evaluation.scoring import labelled_rows

    entries = {offline.CHALLENGER: entry, offline.CHAMPION: champion}
    bundles = {role: bundle.resolve(registry.uri_of(one.version)) for role, one in entries.items()}
    with tempfile.TemporaryDirectory(prefix="turncue-") as scratch, console.progress("compare") as advance:
        if paths := [Mirror(workdir.root, None).local_data(location) for location in data]:
            rows = labelled_rows(
                paths, DataConfig(), None, console.bad_row, lambda done, total: advance(done, total, "batches")
            )
        else:
            shards = _test_split(entry if "dataset" in entry.tags else champion, Path(scratch), workdir)
            rows = offline.dataset_rows(shards, config.max_test_rows)
        return offline.compare(bundles, rows, config.tolerances)


def _test_split(entry: Any, scratch: Path, workdir: Workdir) -> list[Path]:
    if "dataset" not in entry.tags:
        raise TurncueError("neither model was trained with this registry, so give a test set with --data")
    dataset = workdir.datasets / entry.tags["data_hash"]
    if not dataset.is_dir():
        versioning.restore(entry.tags, dataset := scratch / "dataset")
    return sorted(dataset.glob("test-*.parquet"))
