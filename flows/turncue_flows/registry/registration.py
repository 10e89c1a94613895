"""A bundle becomes a model version."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from turncue.bundle import MANIFEST, Manifest, digest, read_manifest
from turncue_flows import registry
from turncue_flows.registry import Version
from turncue_flows.registry.tracking import Tracker
from turncue_flows.storage.records import fingerprint
from turncue_flows.storage.workdir import Workdir


def known_version(tracker: Tracker, kind: str, identity: str) -> Version | None:
    return next(iter(registry.search_versions(tracker.client, registry.NAMES[kind], 1, identity=identity)), None)


def create_version(
    tracker: Tracker,
    bundle: Path,
    identity: str,
    tags: Mapping[str, str],
    texts: Mapping[str, str],
    test_set: str | None = None,
) -> Version:
    """The version is created last, so that it never points at half an upload. `texts` are files to keep beside it.

    `test_set` names the test rows that gave the bundle's metrics. Without it they share a name with no other model's.
    """
    client, manifest = tracker.client, read_manifest(bundle)
    logged = _log_model(tracker, bundle, manifest)
    # The losses of `align` are those of its curve, on dev data.
    scores = {name: value for name, value in manifest.metrics.items() if name != "align"}
    scored_on = test_set or f"model-{identity[:8]}"
    dataset = {"dataset_name": "test", "dataset_digest": str(manifest.data_hash)} if test_set else {}
    tracker.log_metrics(f"{manifest.kind}/{scored_on}", scores, model_id=logged.model_id, **dataset)
    for name, text in texts.items():
        client.log_text(tracker.run_id, text, f"{identity}/{name}")
    if not registry.registered_model(client, model := registry.NAMES[manifest.kind]):
        client.create_registered_model(model)
    described = {
        "format_version": registry.ENTRY_FORMAT_VERSION,
        "identity": identity,
        # The same under another recipe name, gate or commit.
        "content": fingerprint([manifest.weights_digest, manifest.model_dump(include={"thresholds", "answers"})]),
        "weights": manifest.weights_digest,
        "test_set": scored_on,
        "data_hash": manifest.data_hash,
        "recipe": manifest.recipe,
        "code_version": manifest.code_version,
        "metrics": json.dumps(manifest.metrics),
    }
    all_tags = {key: str(value) for key, value in {**described, **tags}.items()}
    entry = client.create_model_version(
        model, logged.artifact_location, tracker.run_id, all_tags, model_id=logged.model_id
    )
    return Version.of(entry)


def _log_model(tracker: Tracker, bundle: Path, manifest: Manifest) -> Any:
    """As `flavour.log_model` does, but through this client, and with no copy of the weights."""
    from mlflow.entities import LoggedModelOutput
    from mlflow.models import Model

    from turncue_flows.registry import flavour

    client, run_id = tracker.client, tracker.run_id
    params = client.get_run(run_id).data.params
    logged = client.create_logged_model(tracker.experiment_id, registry.NAMES[manifest.kind], run_id, params=params)
    with tempfile.TemporaryDirectory(prefix="turncue-") as scratch:
        described = Model(logged.artifact_location, run_id, model_uuid=logged.model_id, model_id=logged.model_id)
        flavour.write_description(bundle, manifest, Path(scratch), described)
        client.log_model_artifacts(logged.model_id, scratch)
    for file in flavour.files_of(bundle, manifest):
        client.log_model_artifact(logged.model_id, str(file))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
    return logged


def register_bundle(bundle: Path, workdir: Workdir) -> Version:
    """For a model that no run made here, such as the bundled one."""
    manifest, identity = read_manifest(bundle), fingerprint(digest(bundle / MANIFEST))
    workdir.create()
    tracker = Tracker(workdir, identity, manifest.name, {})
    entry = known_version(tracker, manifest.kind, identity) or create_version(tracker, bundle, identity, {}, {})
    tracker.finish("FINISHED")
    return entry
