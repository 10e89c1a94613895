"""From trained weights to a calibrated bundle: export and evaluate."""

import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turncue.bundle import read_as, read_manifest
from turncue.corpus.schema import read_rows
from turncue.evaluation.baselines.silero_smart_turn import SileroSmartTurn
from turncue.evaluation.calibration import calibrate, why_not_calibrated
from turncue.evaluation.reports.report import BEFORE, MODEL, against, build_report, headline
from turncue.evaluation.trace_files import read_traces, write_traces
from turncue.evaluation.traces import Trace, thinned, trace
from turncue.streaming.detector import Detector
from turncue.turnfsm.data.store import SceneStore
from turncue.turnfsm.manifest import TurnFSMManifest
from turncue_flows.compute.shards import Task
from turncue_flows.recipes.pipeline.stage import DATASET, Context, Stage
from turncue_flows.recipes.pipeline.stages.corpus import TEST_ROWS
from turncue_flows.recipes.pipeline.stages.training import NAMES, WEIGHTS, lineage_of
from turncue_flows.storage.records import Summary, write_json

if TYPE_CHECKING:
    from turncue_flows.recipes.pipeline.run import Run

BUNDLE, REPORT, PAGE = "bundle", "report.json", "report.html"


def _typical_scenes(context: Context) -> list[Path]:
    from turncue.turnfsm.data.features import TYPICAL_CLIPS

    scenes = context.files("scenes", "train-*.arrow")
    return scenes[:: max(1, len(scenes) // TYPICAL_CLIPS)]


def _export(context: Context) -> Summary:
    from turncue.turnfsm.data.features import typical_audio
    from turncue.turnfsm.weights import save_bundle

    model, folder = lineage_of(context).model(), context.folder / BUNDLE
    manifest = save_bundle(
        model, folder, context.run.recipe.export, typical_audio(SceneStore(_typical_scenes(context)))
    )
    manifest.model_copy(update={"sleep": context.run.sleep}).write(folder)
    return exported_sizes(model, folder)


def _trace_shard(shard: Path, share: float, bundles: dict[str, Path], with_baseline: bool, path: Path) -> None:
    detectors = {name: Detector.load(folder) for name, folder in bundles.items()}
    write_traces(trace(thinned(read_rows(shard), share), detectors, SileroSmartTurn() if with_baseline else None), path)


def scoring_resource(run: "Run") -> str | None:
    """Only a model that is too large for a CPU is scored on an accelerator."""
    return run.device().resource if run.recipe.export == "bfloat16" else None


def _traces_of(context: Context, wanted: dict[str, tuple[int, dict[str, Path], bool]]) -> dict[str, list[Trace]]:
    """`wanted` gives for each split the most rows, the bundles by name, and whether to run the baseline."""
    run, sizes, tasks, files = context.run, context.inputs["version"].summary["splits"], [], {}
    for split, (limit, bundles, with_baseline) in wanted.items():
        for shard in context.files("version", f"{DATASET}/{split}-*.parquet"):
            files[path := context.folder / f"{shard.stem}.traces"] = split
            work = partial(_trace_shard, shard, min(1, limit / sizes[split]), bundles, with_baseline, path)
            tasks.append(Task(work, [shard, *bundles.values()], path, comes_back=True))
    run.map_shards(context, tasks, scoring_resource(run))
    return {
        name: [one for path, split in files.items() if split == name for one in read_traces(path)] for name in wanted
    }


def _evaluate(context: Context) -> Summary:
    """Thresholds come from the dev split alone; the test split only scores them."""
    from turncue.evaluation.reports.report_page import report_page

    run, exported = context.run, context.inputs["export"].folder / BUNDLE
    config, tested = run.recipe.evaluate, {MODEL: exported} | ({BEFORE: run.start_bundle} if run.start_bundle else {})
    dev, test = (config.max_dev_rows, {MODEL: exported}, False), (config.max_test_rows, tested, config.smart_turn)
    traces = _traces_of(context, {"dev": dev, "test": test})
    start = read_as(TurnFSMManifest, run.start_bundle or exported)
    current = start.thresholds
    thresholds = calibrate(traces["dev"], MODEL, config.wait_budgets_s, current)
    before = {BEFORE: current["medium"]} if run.start_bundle else {}
    report = build_report(traces["test"], {MODEL: thresholds["medium"]} | before)
    write_json(context.folder / REPORT, report)
    metrics = headline(report)
    if "align" in context.inputs:
        metrics["align"] = context.inputs["align"].summary["losses"]
    final = write_final_bundle(context, metrics=metrics, thresholds=thresholds, answers=start.answers)
    rows = (row for shard in context.files("version", TEST_ROWS) for row in read_rows(shard))
    name = read_manifest(final).name
    page = report_page(name, report, traces["test"], thresholds["medium"], rows, clips=config.report_clips)
    (context.folder / PAGE).write_text(page, "utf-8")
    return {"metrics": metrics, "against": against(report["all"]), "not_calibrated": why_not_calibrated(traces["dev"])}


def write_final_bundle(context: Context[Any], **found: Any) -> Path:
    """The exported bundle, with where it came from and what evaluation found."""
    exported = context.inputs["export"].folder / BUNDLE
    origin = {"recipe": context.run.recipe.name, "data_hash": context.inputs["version"].key}
    final = shutil.copytree(exported, context.folder / BUNDLE, dirs_exist_ok=True)
    read_manifest(exported).model_copy(update=origin | {"code_version": code_version()} | found).write(final)
    return final


def beside_untuned(
    scored: Callable[[Context[Any], Path], Summary], headline_of: Callable[[Summary], Summary], context: Context[Any]
) -> Summary:
    """Evaluates a model that was tuned from a pretrained one."""
    tuned, untuned = scored(context, context.inputs["export"].folder / BUNDLE), context.inputs["untuned"].summary
    write_json(context.folder / REPORT, {"tuned": tuned, "untuned": untuned})
    write_final_bundle(context, metrics=(metrics := headline_of(tuned) | {"untuned": headline_of(untuned)}))
    return {"metrics": metrics, "tuned": tuned}


def exported_sizes(model: Any, folder: Path) -> Summary:
    size = sum(file.stat().st_size for file in folder.iterdir())
    return {"parameters": sum(weight.numel() for weight in model.parameters()), "megabytes": size / 1e6}


def describe_export(done: Summary) -> str:
    return f"{done['parameters']:,} weights in {done['megabytes']:.1f} MB"


def describe_figures(metrics: Summary) -> str:
    """Each beside the untuned model's, where there is one."""
    before = metrics.get("untuned", {})
    return ", ".join(
        f"{name} {value:.3f}" + (f" (untuned {before[name]:.3f})" if name in before else "")
        for name, value in metrics.items()
        if isinstance(value, float)
    )


def code_version() -> str:
    """The release, and the commit too when running from a checkout."""
    checkout = Path(__file__).parents[5]
    if not (checkout / ".git").exists() or not shutil.which("git"):
        return version("turncue")
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    commit = subprocess.run(describe, cwd=checkout, capture_output=True, text=True).stdout.strip()
    return version("turncue") + (f"+{commit}" if commit else "")


def _describe_scores(done: Summary) -> str:
    metrics = done["metrics"]
    line = f"ends {metrics.get('turns_ended', 0):.1%} of {metrics['counts']['ends']} test turns"
    line += f" after {metrics['mean_wait_s']:.2f} s on average" if "mean_wait_s" in metrics else ""
    if "cutoffs" in metrics:
        line += f", and cuts off {metrics['cutoffs']:.1%} of {metrics['counts']['holds']} pauses inside turns"
    if done["not_calibrated"]:
        line += f"\n  the thresholds for ending a turn were not calibrated: {done['not_calibrated']}"
    return line


EXPORT = Stage(
    "export",
    needs=("scenes", *NAMES),
    reads=lambda context: [*WEIGHTS, *(f"scenes/{file.name}" for file in _typical_scenes(context))],
    settings=lambda run: [run.recipe.export, run.sleep, run.recipe.tune and run.recipe.tune.share],
    work=_export,
    describe=describe_export,
)
EVALUATE = Stage(
    "evaluate",
    needs=("version", "align", "export"),
    reads=[f"export/{BUNDLE}/*", f"version/{TEST_ROWS}"],
    settings=lambda run: [run.recipe.evaluate, run.recipe.name],
    work=_evaluate,
    describe=_describe_scores,
)
