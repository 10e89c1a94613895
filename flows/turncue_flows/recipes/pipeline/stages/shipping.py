"""The last two stages. Neither is cached on disk, because only the registry can say what it holds."""

import filecmp
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

import turncue
from turncue import TurncueError, bundle
from turncue.canary import offline
from turncue.canary.config import Comparison
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue_flows import registry
from turncue_flows.compute.shards import Task
from turncue_flows.core import console
from turncue_flows.recipes.pipeline.stage import POINTER, Context, Stage, fetch
from turncue_flows.recipes.pipeline.stages.corpus import TEST_ROWS
from turncue_flows.recipes.pipeline.stages.release import BUNDLE, PAGE, REPORT, scoring_resource
from turncue_flows.recipes.pipeline.stages.training import NAMES
from turncue_flows.recipes.recipe import TapeRecipe
from turncue_flows.registry import Version, registration
from turncue_flows.registry.tracking import curve_name
from turncue_flows.rollout import shipping
from turncue_flows.rollout.store import Store
from turncue_flows.storage.records import CURVE, Summary, fingerprint, read_curve

if TYPE_CHECKING:
    from turncue_flows.recipes.pipeline.run import Run

_REPORTS = {"report": REPORT, "page": PAGE}
_REGISTERED = [f"evaluate/{name}" for name in (f"{BUNDLE}/*", *_REPORTS.values())]
_REGISTERED += [f"{name}/{CURVE}" for name in NAMES]

Gate = Callable[[Summary, Any], list[str]]  # from what `evaluate` found and a recipe's `gate`, to the failures


def _is_experiment(run: "Run[Any]") -> bool:
    """Data that comes with the package is only a sample."""
    package = Path(turncue.__file__).resolve().parent
    return not run.recipe.ship or all(path.resolve().is_relative_to(package) for path in run.paths)


def _reference(run: "Run") -> tuple[list[Path], list[Path]]:
    """Its places on this machine, and their files."""
    paths = [run.mirror.local_data(place).absolute() for place in run.recipe.canary.reference_places]
    batches = find_batches(paths) if paths else []
    return paths, sorted({file for batch in batches for file in batch.files() if file.is_file()})


def check_reference(run: "Run") -> None:
    """No file of the reference set, nor a copy of one, may be among the run's data."""
    by_size = defaultdict(list)
    for file in _reference(run)[1]:
        by_size[file.stat().st_size].append(file)
    for file in {file for batch in run.batches for file in batch.files() if file.is_file()}:
        if any(filecmp.cmp(file, held, shallow=False) for held in by_size.get(file.stat().st_size, [])):
            raise TurncueError(f"{file}: is in the reference set (canary.reference), which no run may train on")


def register(run: "Run[Any]", gate: Gate) -> tuple[Version, dict[str, Any]]:
    """The model version, and what the run has to say about it."""
    evaluated = run.results["evaluate"]
    folder = evaluated.folder / BUNDLE
    fetch(run, _REGISTERED)
    reports = {key: path for key, name in _REPORTS.items() for path in evaluated.folder.glob(name)}
    failures = gate(evaluated.summary, run.recipe.gate)
    identity = fingerprint([bundle.digest(folder / bundle.MANIFEST), run.recipe.gate])
    known = registration.known_version(run.tracker, run.recipe.kind, identity)
    entry = known or _create_version(run, folder, reports.values(), identity, failures)
    if not _is_experiment(run) and "outcome" not in entry.tags:
        Store(run.tracker.client, entry.name).set_alias(registry.CHALLENGER, entry.version)
    console.say(f"{'register':<9} [{'unchanged' if known else 'new'}] {entry.name} version {entry.version}")
    return entry, {
        "bundle": str(folder),
        "version": int(entry.version),
        "model": entry.uri,
        **{key: evaluated.summary.get(key) for key in ("metrics", "against", "not_calibrated")},
        "gate_failures": failures,
        "succeeded": not failures,
        "data_hash": run.results["version"].key,
        **{key: str(path) for key, path in reports.items()},
    }


def _create_version(
    run: "Run[Any]", folder: Path, reports: Iterable[Path], identity: str, failures: list[str]
) -> Version:
    # A stage that was cached, or that ran while MLflow was away, has reported nothing to this run.
    for name in NAMES:
        if trained := run.results.get(name):
            curve = curve_name(run.recipe.kind, name)
            run.tracker.log_curve(curve, read_curve(trained.folder))
            run.tracker.log_metrics(f"{curve}/final", trained.summary["losses"])
    texts = {
        "recipe.yaml": yaml.safe_dump(run.recipe.as_file(), sort_keys=False),
        POINTER: run.dataset_tags["dataset"],
        **{path.name: path.read_text("utf-8") for path in reports},
    }
    tags = {"gate": "failed" if failures else "passed", "gate_failures": "; ".join(failures), **run.dataset_tags}
    if run.start_weights:
        tags["start_weights"] = run.start_weights
    if _is_experiment(run):
        tags["experiment"] = "true"
    return registration.create_version(run.tracker, folder, identity, tags, texts, scored_on(run))


def scored_on(run: "Run[Any]") -> str:
    """A name that two runs share if they scored the same test rows, whatever they trained on."""
    recipe, dataset = run.recipe, run.results["version"].summary
    if isinstance(recipe, TapeRecipe):
        # Its figures are by token, on windows that are drawn at random.
        scored: Any = [recipe.evaluate, recipe.model, recipe.tape, recipe.seed]
    else:
        scored = min(recipe.evaluate.max_test_rows, dataset["splits"]["test"])
    return f"test-{fingerprint([dataset['test_digest'], scored])[:8]}"


def canary(run: "Run[Any]", entry: Version) -> dict[str, Any]:
    """A version is shipped once. The servers carry its rollout on after the run has ended."""
    store, earlier, found = Store(run.tracker.client, entry.name), entry.tags.get("outcome"), {}
    if _is_experiment(run):
        why = "a run on the sample data" if run.recipe.ship else "an experiment"
        name = entry.version if entry.name == registry.MODEL_NAME else entry.uri
        outcome, succeeded = f"not shipped, as it is {why}; turncue deploy {name} would", True
    elif earlier and not earlier.startswith(shipping.NOT_PROMOTED):
        outcome, succeeded = earlier, not entry.is_withdrawn
    elif entry.name != registry.MODEL_NAME:
        outcome, succeeded = shipping.ship_without_canary(store, entry, at_once=False).outcome, True
    else:
        shipment = shipping.ship(store, entry, run.recipe.canary, partial(_compare, run), by_name=False)
        outcome, succeeded = shipment.outcome, shipment.result in ("champion", "rolling_out")
        if stand_in := _bundled_as_first_champion(run, store, entry):
            # A first run on few calls has done its job if there is now a model to serve.
            found["first_champion"], succeeded = int(stand_in), succeeded or shipment.result == "unproven"
    console.say(f"{'canary':<9} [{'unchanged' if outcome == earlier else 'new'}] {outcome}")
    held = [alias for alias, number in store.aliases().items() if number == entry.version]
    compared = store.version(entry.version).tags.get("offline_gate")
    return found | {
        "aliases": sorted(held),
        "outcome": outcome,
        "offline_gate": compared and json.loads(compared),
        "succeeded": succeeded and entry.tags["gate"] == "passed",
    }


def _bundled_as_first_champion(run: "Run", store: Store, entry: Version) -> str | None:
    """Its version, if it is champion because this one could not be."""
    outcome = f"the bundled model, first champion in place of version {entry.version}"
    if not store.champion():
        bundled = registration.register_bundle(bundle.resolve(bundle.BUNDLED), run.workdir)
        shipping.promote(store, bundled.version, outcome)
    champion = store.version(registry.CHAMPION)
    return champion.version if champion.tags.get("outcome") == outcome else None


def _compare(run: "Run", champion: str) -> Comparison:
    bundles = {
        offline.CHALLENGER: run.results["evaluate"].folder / BUNDLE,
        offline.CHAMPION: run.share_bundle(bundle.resolve(champion)),
    }
    config, data = run.recipe.canary, DataConfig(user_channel=run.recipe.data.user_channel)
    (reference, files), checked = _reference(run), run.correction_file.gate_files()
    forgotten = run.forgotten

    def work(context: Context) -> Summary:
        # The gate set travels with the task, so that shared storage gets no further copy of it.
        shards, gate_set = (
            context.files("version", TEST_ROWS),
            list(offline.dataset_rows(checked, config.max_test_rows)),
        )

        def compare() -> Comparison:
            rows = offline.dataset_rows(shards, config.max_test_rows)
            return offline.compare(bundles, rows, reference, config, data, gate_set, forgotten)

        return run.map_shards(context, [Task(compare, [*shards, *files, *bundles.values()])], scoring_resource(run))[0]

    settings = [
        list(map(bundle.digest, [bundles[offline.CHAMPION] / bundle.MANIFEST, *files, *checked])),
        config.model_dump(include={"tolerances", "min_pauses", "min_turns", "max_test_rows"}),
        data,
        sorted(forgotten),
    ]
    stage = Stage("compare", needs=("version", "evaluate"), settings=lambda _: settings, work=work, describe=str)
    return Comparison.model_validate(stage.ensure(run, run.results).summary)
