"""The last two stages. Neither is cached on disk, because only the registry can say what it holds."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from turncue import bundle
from turncue.canary import offline
from turncue.evaluation.gate import gate_failures
from turncue_flows import console, registration, registry, versioning
from turncue_flows.rollout import shipping
from turncue_flows.stages.base import Context, Stage, Summary, fingerprint
from turncue_flows.stages.corpus import POINTER
from turncue_flows.stages.release import BUNDLE, PAGE, REPORT, traces_of
from turncue_flows.stages.training import NAMES
from turncue_flows.tracking import CURVE, Curve

if TYPE_CHECKING:
    from turncue_flows.run import Run


def register(run: "Run") -> tuple[Any, dict[str, Any]]:
    """The model version, and what the run has to say about it."""
    evaluated = run.results["evaluate"]
    folder, report, metrics = evaluated.folder / BUNDLE, evaluated.folder / REPORT, evaluated.summary["metrics"]
    run.mirror.pull(folder, report, report.with_name(PAGE))
    failures = gate_failures(metrics, run.recipe.gate)
    identity = fingerprint([bundle.digest(folder / bundle.MANIFEST), run.recipe.gate])
    known = registration.known_version(run.tracker.client, identity)
    entry = known or _create_version(run, folder, report, identity, failures)
    console.say(f"{'register':<9} [{'unchanged' if known else 'new'}] {registry.MODEL_NAME} version {entry.version}")
    return entry, {
        "bundle": str(folder),
        "version": int(entry.version),
        "metrics": metrics,
        "gate_failures": failures,
        "data_hash": run.results["version"].key,
        "report": str(report),
        "page": str(report.with_name(PAGE)),
    }


def _create_version(run: "Run", folder: Path, report: Path, identity: str, failures: list[str]) -> Any:
    for name in filter(run.results.__contains__, NAMES):
        run.mirror.pull_longer(run.results[name].folder / CURVE)
        run.tracker.follow(Curve(name, run.results[name].folder))
    run.mirror.pull(pointer := run.results["version"].folder / POINTER)
    texts = {
        "recipe.yaml": yaml.safe_dump(run.recipe.as_file(), sort_keys=False),
        POINTER: pointer.read_text("utf-8"),
        **{name: report.with_name(name).read_text("utf-8") for name in (REPORT, PAGE)},
    }
    tags = {
        "gate": "failed" if failures else "passed",
        "gate_failures": "; ".join(failures),
        "dataset": texts[POINTER],
        "storage": versioning.storage_of(run.workdir.datasets, run.recipe.storage),
    }
    entry = registration.create_version(run.tracker, folder, identity, tags, texts)
    run.tracker.client.set_registered_model_alias(registry.MODEL_NAME, registry.CHALLENGER, entry.version)
    return entry


def canary(run: "Run", entry: Any) -> dict[str, Any]:
    """A version is shipped once. The servers carry its rollout on after the run has ended."""
    client, settled = run.tracker.client, entry.tags.get("outcome")
    outcome = (
        settled or shipping.ship(client, entry, run.recipe.canary, lambda champion: _compared(run, champion)).outcome
    )
    console.say(f"{'canary':<9} [{'unchanged' if settled else 'new'}] {outcome}")
    held = [alias for alias, number in registry.aliases(client).items() if number == str(entry.version)]
    return {"aliases": sorted(held), "outcome": outcome}


def _compared(run: "Run", champion: Any) -> Summary:
    bundles = {
        offline.CHALLENGER: run.results["evaluate"].folder / BUNDLE,
        offline.CHAMPION: run.shared(bundle.resolve(registry.uri_of(champion.version))),
    }
    config = run.recipe.canary

    def work(context: Context) -> Summary:
        traces = traces_of(context, {"test": (config.max_test_rows, bundles, False)})["test"]
        policies = {role: bundle.read_manifest(folder).thresholds["medium"] for role, folder in bundles.items()}
        return offline.compare(traces, policies, config.tolerances)

    settings = [bundle.digest(bundles[offline.CHAMPION] / bundle.MANIFEST), config.tolerances, config.max_test_rows]
    return Stage("compare", ("version", "evaluate"), lambda _: settings, work, str).ensure(run, run.results).summary
