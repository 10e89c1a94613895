"""A bundle becomes a model version."""

import json
from collections.abc import Mapping
from pathlib import Path

from turncue.bundle import MANIFEST, digest, read_manifest
from turncue_flows import registry
from turncue_flows.registry import Version
from turncue_flows.registry.tracking import Tracker
from turncue_flows.storage.records import fingerprint
from turncue_flows.storage.workdir import Workdir


def known_version(tracker: Tracker, kind: str, identity: str) -> Version | None:
    return next(iter(registry.search_versions(tracker.client, registry.NAMES[kind], 1, identity=identity)), None)


def create_version(
    tracker: Tracker, bundle: Path, identity: str, tags: Mapping[str, str], texts: Mapping[str, str]
) -> Version:
    """The version is created last, so that it never points at half an upload. `texts` are files to keep beside it."""
    client, manifest = tracker.client, read_manifest(bundle)
    tracker.log_metrics(manifest.metrics)
    for name, text in texts.items():
        client.log_text(tracker.run_id, text, f"{identity}/{name}")
    for name in (*manifest.files, MANIFEST):
        client.log_artifact(tracker.run_id, str(bundle / name), f"{identity}/bundle")
    if not registry.registered_model(client, model := registry.NAMES[manifest.kind]):
        client.create_registered_model(model)
    described = {
        "format_version": registry.ENTRY_FORMAT_VERSION,
        "identity": identity,
        # The same under another recipe name, gate or commit.
        "content": fingerprint([manifest.weights_digest, manifest.model_dump(include={"thresholds", "answers"})]),
        "data_hash": manifest.data_hash,
        "recipe": manifest.recipe,
        "code_version": manifest.code_version,
        "metrics": json.dumps(manifest.metrics),
    }
    source = f"{client.get_run(tracker.run_id).info.artifact_uri}/{identity}/bundle"
    all_tags = {key: str(value) for key, value in {**described, **tags}.items()}
    return Version.of(client.create_model_version(model, source, tracker.run_id, all_tags))


def register_bundle(bundle: Path, workdir: Workdir) -> Version:
    """For a model that no run made here, such as the bundled one."""
    manifest, identity = read_manifest(bundle), fingerprint(digest(bundle / MANIFEST))
    workdir.create()
    tracker = Tracker(workdir, identity, manifest.name, {})
    entry = known_version(tracker, manifest.kind, identity) or create_version(tracker, bundle, identity, {}, {})
    tracker.finish("FINISHED")
    return entry
