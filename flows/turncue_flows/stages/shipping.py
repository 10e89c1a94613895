"""The last two stages. Neither is cached on disk, because only the registry can say what it holds."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from turncue import bundle
from turncue.canary import offline
from turncue_flows import console, registration, registry, versioning
from turncue_flows.rollout import shipping
from turncue_flows.shards import Task
from turncue_flows.stages.base import Context, Stage, Summary, fingerprint
from turncue_flows.stages.corpus import DATASET, POINTER
from turncue_flows.stages.release import BUNDLE, PAGE, REPORT, scoring_resource
from turncue_flows.stages.training import NAMES
from turncue_flows.tracking import CURVE, Curve

if TYPE_CHECKING:
    from turncue_flows.run import Run

_REPORTS = {"report": REPORT, "page": PAGE}


def register(run: "Run[Any]", gate: Callable[[dict[str, Any], Any], list[str]]) -> tuple[Any, dict[str, Any]]:
    """The model version, and what the run has to say about it."""
    evaluated = run.results["evaluate"]
    folder, metrics = evaluated.folder / BUNDLE, evaluated.summary["metrics"]
    reports = {key: path for key, name in _REPORTS.items() for path in run.mirror.glob(evaluated.folder, name)}
    run.mirror.pull(folder, *reports.values())
    failures = gate(metrics, run.recipe.gate)
    identity = fingerprint([bundle.digest(folder / bundle.MANIFEST), run.recipe.gate])
    known = registration.known_version(run.tracker.client, run.recipe.kind, identity)
    entry = known or _create_version(run, folder, reports.values(), identity, failures)
    console.say(f"{'register':<9} [{'unchanged' if known else 'new'}] {entry.name} version {entry.version}")
    return entry, {
        "bundle": str(folder),
        "version": int(entry.version),
        "model": registry.uri_of(entry.version, entry.name),
        "metrics": metrics,
        "gate_failures": failures,
        "data_hash": run.results["version"].key,
        **{key: str(path) for key, path in reports.items()},
    }


def _create_version(run: "Run[Any]", folder: Path, reports: Iterable[Path], identity: str, failures: list[str]) -> Any:
    for name in filter(run.results.__contains__, NAMES):
        run.mirror.pull_longer(run.results[name].folder / CURVE)
        run.tracker.follow(Curve(name, run.results[name].folder))
    run.mirror.pull(pointer := run.results["version"].folder / POINTER)
    texts = {
        "recipe.yaml": yaml.safe_dump(run.recipe.as_file(), sort_keys=False),
        POINTER: pointer.read_text("utf-8"),
        **{path.name: path.read_text("utf-8") for path in reports},
    }
    tags = {
        "gate": "failed" if failures else "passed",
        "gate_failures": "; ".join(failures),
        "dataset": texts[POINTER],
        "storage": versioning.storage_of(run.workdir.datasets, run.recipe.storage),
    }
    entry = registration.create_version(run.tracker, folder, identity, tags, texts)
    run.tracker.client.set_registered_model_alias(entry.name, registry.CHALLENGER, entry.version)
    return entry


def canary(run: "Run[Any]", entry: Any) -> dict[str, Any]:
    """A version is shipped once. The servers carry its rollout on after the run has ended."""
    client, settled = run.tracker.client, entry.tags.get("outcome")
    if settled:
        outcome = settled
    elif entry.name == registry.MODEL_NAME:
        outcome = shipping.ship(client, entry, run.recipe.canary, lambda champion: _compared(run, champion)).outcome
    else:
        outcome = shipping.ship_without_canary(client, entry, at_once=False).outcome
    console.say(f"{'canary':<9} [{'unchanged' if settled else 'new'}] {outcome}")
    held = [alias for alias, number in registry.aliases(client, entry.name).items() if number == str(entry.version)]
    return {"aliases": sorted(held), "outcome": outcome}


def _compared(run: "Run", champion: Any) -> Summary:
    bundles = {
        offline.CHALLENGER: run.results["evaluate"].folder / BUNDLE,
        offline.CHAMPION: run.shared(bundle.resolve(registry.uri_of(champion.version))),
    }
    config = run.recipe.canary

    def work(context: Context) -> Summary:
        shards = run.mirror.glob(context.inputs["version"].folder / DATASET, "test-*.parquet")
        task = Task(
            lambda: offline.compare(bundles, offline.dataset_rows(shards, config.max_test_rows), config.tolerances),
            [*shards, *bundles.values()],
        )
        return run.map_shards(context, [task], scoring_resource(run))[0]

    settings = [bundle.digest(bundles[offline.CHAMPION] / bundle.MANIFEST), config.tolerances, config.max_test_rows]
    return Stage("compare", ("version", "evaluate"), lambda _: settings, work, str).ensure(run, run.results).summary
