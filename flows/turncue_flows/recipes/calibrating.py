"""From a team's calls to a registered model with new thresholds, in this process and with no training."""

import json
import shutil
import tempfile
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

from turncue import Detector, TurncueError, bundle
from turncue.canary.config import Tolerances
from turncue.corpus.labelling.checking import Corrections
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Row, write_rows
from turncue.corpus.splits import COLUMNS, group_of, lot_of
from turncue.evaluation.config import GateConfig
from turncue.evaluation.fitting import Target, fit_thresholds
from turncue.evaluation.gate import threshold_failures
from turncue.evaluation.reports.report import BEFORE, MODEL, Report, against, headline, report_of_endings
from turncue.evaluation.traces import TRAILING_S, trace
from turncue.turnfsm.manifest import TurnFSMManifest
from turncue_flows import registry
from turncue_flows.recipes.pipeline.stage import POINTER
from turncue_flows.recipes.pipeline.stages.release import REPORT, code_version
from turncue_flows.registry import Version, registration
from turncue_flows.registry.tracking import Tracker
from turncue_flows.rollout.store import Store
from turncue_flows.storage import versioning
from turncue_flows.storage.corrections import corrections_at
from turncue_flows.storage.records import fingerprint
from turncue_flows.storage.turns import newest_turns_in
from turncue_flows.storage.workdir import Workdir

_MOST_FITTED = 300  # more hardly move the thresholds, and are better spent as a test set
_GATE = GateConfig(max_mean_wait_s=TRAILING_S)  # the wait is the team's own choice

Splits = dict[str, list[Row]]


def calibrate_model(
    ref: str, data: DataConfig, target: Target, max_turns: int, workdir: Workdir, storage: str | None = None
) -> dict[str, Any]:
    start = bundle.read_as(TurnFSMManifest, folder := bundle.resolve(ref))
    corrections = Corrections(corrections_at(data.corrections, workdir).read())
    turns = newest_turns_in(data, workdir, max_turns, corrections.decides)
    splits = _split((part for row, _ in turns for part in corrections.applied(row)), corrections)
    detectors = {MODEL: Detector.load(folder)}
    dev, test = (list(trace(splits[name], detectors)) for name in ("dev", "test"))
    fitted = fit_thresholds(dev, list(map(_group, splits["dev"])), start.thresholds, target)
    endings = {
        MODEL: fitted.held_out_endings + [one.endings(MODEL, fitted.thresholds["medium"]) for one in test],
        BEFORE: [one.endings(MODEL, start.thresholds["medium"]) for one in dev + test],
    }
    report = report_of_endings([one.clip for one in dev + test], endings)
    failures = threshold_failures(metrics := headline(report), _GATE)
    workdir.create()
    workdir.stages.mkdir(exist_ok=True)
    # Among the stages, where pruning and `forget` find whatever a crash leaves.
    with tempfile.TemporaryDirectory(prefix="calibrate-", dir=workdir.stages) as scratch:
        dataset_tags = _stored(splits, Path(scratch, "dataset"), workdir, storage)
        found = {
            "recipe": f"calibrated-{1000 * metrics['mean_wait_s']:.0f}ms",
            "data_hash": dataset_tags["data_hash"],
            "code_version": code_version(),
            "metrics": metrics,
            "thresholds": fitted.thresholds,
        }
        start.model_copy(update=found).write(calibrated := shutil.copytree(folder, Path(scratch, "bundle")))
        tags = dataset_tags | {"gate": "failed" if failures else "passed", "gate_failures": "; ".join(failures)}
        tags |= {"calibrated_from": ref, "start_weights": start.weights_digest}
        with registry.errors_about("MLflow"):
            entry = _registered(calibrated, workdir, fitted.target, splits, tags, report)
    return {
        "version": int(entry.version),
        "model": entry.uri,
        "calibrated_from": ref,
        "target": fitted.target._asdict(),
        "thresholds": {eagerness: policy.model_dump() for eagerness, policy in fitted.thresholds.items()},
        "splits": {name: len(rows) for name, rows in splits.items()},
        "metrics": metrics,
        "against": against(report["all"]),
        "data_hash": dataset_tags["data_hash"],
        "gate_failures": failures,
        "outcome": entry.tags.get("outcome") or _how_to_ship(entry, report, bool(test)),
        "succeeded": not failures,
    }


def _group(row: Row) -> str:
    return group_of(row.model_dump(include=set(COLUMNS)))


def _split(rows: Iterable[Row], corrections: Corrections) -> Splits:
    """The speakers that a run would test on are the last to be fitted on. Test rows and the gate set never are."""
    ordered = sorted((row for row in rows if row.label != "impulse_response"), key=lambda row: -lot_of(_group(row)))
    held_out = corrections.held_out_groups() | {_group(row) for row in ordered if row.split == "test"}
    splits: Splits = {"dev": [], "test": []}
    for group, own in groupby(ordered, _group):
        name = "test" if group in held_out or len(splits["dev"]) >= _MOST_FITTED else "dev"
        splits[name] += [row.model_copy(update={"split": name}) for row in own]
    if splits["test"] and not splits["dev"]:
        raise TurncueError("every turn is in the test split or the gate set, which thresholds are never fitted on")
    return splits


def _stored(splits: Splits, dataset: Path, workdir: Workdir, storage: str | None) -> dict[str, str]:
    """As a run's dataset is, so that `deploy`, `restore` and `forget` find it."""
    dataset.mkdir()
    for name, rows in splits.items():
        if rows:
            write_rows(rows, dataset / f"{name}-00000.parquet")
    pointer, data_hash = versioning.add(dataset, workdir.datasets, storage)
    remote = versioning.storage_of(workdir.datasets, storage)
    return {"data_hash": data_hash, "dataset": pointer.read_text("utf-8"), "storage": remote}


def _registered(
    folder: Path, workdir: Workdir, target: Target, splits: Splits, tags: dict[str, str], report: Report
) -> Version:
    """The same turns, model and target give the version that they gave before."""
    identity = fingerprint(bundle.digest(folder / bundle.MANIFEST))
    settings = {"target": target._asdict(), "calibrated_from": tags["calibrated_from"], "data_hash": tags["data_hash"]}
    tracker = Tracker(workdir, identity, "calibrate", settings)
    tracker.log_dataset(tags, {name: len(rows) for name, rows in splits.items()})
    if not (entry := registration.known_version(tracker, "turnfsm", identity)):
        texts = {POINTER: tags["dataset"], REPORT: json.dumps(report, indent=1)}
        entry = registration.create_version(tracker, folder, identity, tags, texts)
    if "outcome" not in entry.tags:
        Store(tracker.client).set_alias(registry.CHALLENGER, entry.version)
    tracker.finish("FINISHED")
    return entry


def _how_to_ship(entry: Version, report: Report, has_test_split: bool) -> str:
    differences, tolerances = report["all"]["differences"][BEFORE], Tolerances()
    deploy = f"registered as challenger; turncue deploy {entry.version}"
    if any(
        differences.get(name, {}).get("value", 0) > getattr(tolerances, name) for name in ("cutoffs", "mean_wait_s")
    ):
        return f"{deploy} --now ships it, since the gate and the canary would take this trade for harm"
    return f"{deploy} {'' if has_test_split else '--data OTHER-CALLS '}rolls it out"
