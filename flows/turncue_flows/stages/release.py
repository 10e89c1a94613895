"""From trained weights to a model version: export, evaluate and register."""

import json
import pickle
import shutil
import subprocess
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from turncue.bundle import MANIFEST, digest, read_manifest
from turncue.corpus.schema import read_rows
from turncue.evaluation.calibration import calibrate
from turncue.evaluation.gate import gate_failures
from turncue.evaluation.report import BEFORE, ENOUGH_HOLDS, MODEL, PEER, TIMER, build_report, headline
from turncue.evaluation.traces import Trace, trace
from turncue.streaming.detector import Detector
from turncue.training.store import SceneStore
from turncue_flows import console, registry
from turncue_flows.stages.base import Context, Stage, Summary, fingerprint, write_json
from turncue_flows.stages.training import NAMES, lineage_of
from turncue_flows.tracking import Curve

if TYPE_CHECKING:
    from turncue_flows.run import Run

_BUNDLE, _REPORT = "bundle", "report.json"


def _export(context: Context) -> Summary:
    from turncue.model.weights import save_bundle
    from turncue.training.features import typical_audio

    model, folder = lineage_of(context).model(), context.folder / _BUNDLE
    save_bundle(
        model, folder, context.run.recipe.export, typical_audio(SceneStore.of(context.inputs["scenes"].folder, "train"))
    )
    size = sum(file.stat().st_size for file in folder.iterdir())
    return {"parameters": sum(weight.numel() for weight in model.parameters()), "megabytes": size / 1e6}


def _trace_shard(shard: Path, share: float, bundles: dict[str, Path], with_peer: bool, path: Path) -> None:
    from turncue.evaluation.peer import Peer

    rows = (
        row for index, row in enumerate(read_rows(shard)) if int(index * share) != int((index - 1) * share) or not index
    )
    detectors = {name: Detector.load(folder) for name, folder in bundles.items()}
    path.write_bytes(pickle.dumps(list(trace(rows, detectors, Peer() if with_peer else None))))


def _traces(context: Context, bundle: Path) -> dict[str, list[Trace]]:
    run, config, data = context.run, context.run.recipe.evaluate, context.inputs["version"].summary
    tasks, files = [], {}
    for split, limit in (("dev", config.max_dev_rows), ("test", config.max_test_rows)):
        is_test, share = split == "test", min(1, limit / data["splits"][split])
        bundles = {MODEL: bundle} | ({BEFORE: run.start_bundle} if is_test and run.start_bundle else {})
        for shard in sorted(Path(data["dataset"]).glob(f"{split}-*.parquet")):
            files[path := context.folder / f"{shard.stem}.traces"] = split
            tasks.append(partial(_trace_shard, shard, share, bundles, is_test and config.smart_turn, path))
    run.map_shards(context, tasks, run.device().resource if run.recipe.export == "bfloat16" else None)
    return {
        wanted: [one for path, split in files.items() if split == wanted for one in pickle.loads(path.read_bytes())]
        for wanted in ("dev", "test")
    }


def _evaluate(context: Context) -> Summary:
    """Thresholds come from the dev split alone; the test split only scores them."""
    run, exported = context.run, context.inputs["export"].folder / _BUNDLE
    traces = _traces(context, exported)
    current = read_manifest(run.start_bundle or exported).thresholds
    thresholds = calibrate(traces["dev"], MODEL, run.recipe.evaluate.wait_budgets_s, current)
    before = {BEFORE: current["medium"]} if run.start_bundle else {}
    report = build_report(traces["test"], {MODEL: thresholds["medium"]} | before)
    write_json(context.folder / _REPORT, report)
    metrics = headline(report)
    if "align" in context.inputs:
        metrics["align"] = context.inputs["align"].summary["losses"]
    described = {
        "recipe": run.recipe.name,
        "data_hash": context.inputs["version"].key,
        "code_version": code_version(),
        "thresholds": thresholds,
        "metrics": metrics,
    }
    final = shutil.copytree(exported, context.folder / _BUNDLE, dirs_exist_ok=True)
    read_manifest(exported).model_copy(update=described).write(final)
    return {"metrics": metrics}


def code_version() -> str:
    """The release, and the commit too when running from a checkout."""
    checkout = Path(__file__).parents[3]
    if not (checkout / ".git").exists() or not shutil.which("git"):
        return version("turncue")
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    commit = subprocess.run(describe, cwd=checkout, capture_output=True, text=True).stdout.strip()
    return version("turncue") + (f"+{commit}" if commit else "")


def _describe_scores(done: Summary) -> str:
    metrics = done["metrics"]
    line = f"ends {metrics.get('turns_ended', 0):.1%} of {metrics['counts']['ends']} test turns"
    line += f" after {metrics['mean_wait_s']:.2f} s on average" if "mean_wait_s" in metrics else ""
    if "cutoffs_at_300ms" in metrics:
        others = [
            f"{name.replace('_', ' ')} {metrics[name]['cutoffs_at_300ms']:.1%}"
            for name in (BEFORE, TIMER, PEER)
            if "cutoffs_at_300ms" in metrics.get(name, {})
        ]
        line += f"; false cut-offs at 300 ms {metrics['cutoffs_at_300ms']:.1%} ({', '.join(others)})"
    if (holds := metrics["counts"]["holds"]) < ENOUGH_HOLDS:
        line += f"; {holds} pauses inside turns are too few for the gate to judge cut-offs"
    return line


def register(run: "Run") -> dict[str, Any]:
    """Not cached on disk, because only the registry can say whether it holds this model."""
    evaluated, client = run.results["evaluate"], run.tracker.client
    bundle, metrics = evaluated.folder / _BUNDLE, evaluated.summary["metrics"]
    failures, identity = (
        gate_failures(metrics, run.recipe.gate),
        fingerprint([digest(bundle / MANIFEST), run.recipe.gate]),
    )
    known = client.search_model_versions(f"name = '{registry.MODEL_NAME}' and tags.identity = '{identity}'")
    entry = known[0] if known else _create_version(run, bundle, identity, failures)
    number, settled = str(entry.version), "outcome" in entry.tags
    outcome = entry.tags["outcome"] if settled else _set_aliases(client, number, failures)
    aliases = [
        alias
        for alias, holder in client.get_registered_model(registry.MODEL_NAME).aliases.items()
        if str(holder) == number
    ]
    console.say(
        f"{'register':<9} [{'unchanged' if settled else 'new'}] {registry.MODEL_NAME} version {number}: {outcome}"
    )
    return {
        "bundle": str(bundle),
        "version": int(number),
        "metrics": metrics,
        "aliases": sorted(aliases),
        "gate_failures": failures,
        "data_hash": run.results["version"].key,
        "report": str(evaluated.folder / _REPORT),
    }


def _create_version(run: "Run", bundle: Path, identity: str, failures: list[str]) -> Any:
    """The version is created last, so that it never points at half an upload."""
    tracker, client, manifest = run.tracker, run.tracker.client, read_manifest(bundle)
    for name in filter(run.results.__contains__, NAMES):
        tracker.follow(Curve(name, run.results[name].folder))
    tracker.log_metrics(manifest.metrics)
    client.log_text(tracker.run_id, yaml.safe_dump(run.recipe.as_file(), sort_keys=False), f"{identity}/recipe.yaml")
    client.log_text(
        tracker.run_id, Path(run.results["version"].summary["pointer"]).read_text(), f"{identity}/dataset.dvc"
    )
    client.log_artifact(tracker.run_id, str(bundle.with_name(_REPORT)), identity)
    client.log_artifacts(tracker.run_id, str(bundle), f"{identity}/{_BUNDLE}")
    if not client.search_registered_models(f"name = '{registry.MODEL_NAME}'"):
        client.create_registered_model(registry.MODEL_NAME, description="The streaming turn detector.")
    tags = {
        "format_version": registry.ENTRY_FORMAT_VERSION,
        "identity": identity,
        "data_hash": manifest.data_hash,
        "recipe": manifest.recipe,
        "code_version": manifest.code_version,
        "metrics": json.dumps(manifest.metrics),
        "gate": "failed" if failures else "passed",
    }
    source = f"{client.get_run(tracker.run_id).info.artifact_uri}/{identity}/{_BUNDLE}"
    return client.create_model_version(
        registry.MODEL_NAME, source, tracker.run_id, {key: str(value) for key, value in tags.items()}
    )


def _set_aliases(client: Any, number: str, failures: list[str]) -> str:
    client.set_registered_model_alias(registry.MODEL_NAME, "challenger", number)
    if failures:
        outcome = "challenger only, as it failed the gate: " + "; ".join(failures)
    elif live := registry.served_versions(client):
        outcome = f"passed the gate, and stays challenger while version {', '.join(sorted(live))} is being served"
    else:
        client.set_registered_model_alias(registry.MODEL_NAME, "champion", number)
        outcome = "passed the gate, and became champion"
    client.set_model_version_tag(registry.MODEL_NAME, number, "outcome", outcome)
    return outcome


EXPORT = Stage(
    "export",
    needs=("scenes", *NAMES),
    settings=lambda run: run.recipe.export,
    work=_export,
    describe=lambda done: f"{done['parameters']:,} weights in {done['megabytes']:.1f} MB",
)
EVALUATE = Stage(
    "evaluate",
    needs=("version", "align", "export"),
    settings=lambda run: [run.recipe.evaluate, run.recipe.name],
    work=_evaluate,
    describe=_describe_scores,
)
