"""From trained weights to a calibrated bundle: export and evaluate."""

import shutil
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from turncue.bundle import MANIFEST, read_description
from turncue.bundle.policy import SleepConfig
from turncue.corpus.schema import read_rows
from turncue.evaluation.baselines.silero_smart_turn import SileroSmartTurn
from turncue.evaluation.calibration import calibrate, why_not_calibrated
from turncue.evaluation.reports.report import BEFORE, MODEL, against, build_report, headline
from turncue.evaluation.trace_files import read_traces, write_traces
from turncue.evaluation.traces import Trace, thinned, trace
from turncue.streaming.detector import Detector
from turncue.training.records import Folder, files_of
from turncue.turnfsm.data.store import SceneStore
from turncue.turnfsm.manifest import TurnFSMManifest
from turncue_flows.compute.shards import Shard, Task
from turncue_flows.recipes.pipeline.stage import DATASET, Context, Stage
from turncue_flows.recipes.pipeline.stages.corpus import TEST_ROWS
from turncue_flows.recipes.pipeline.stages.training import NAMES, lineage_of
from turncue_flows.recipes.recipe import Recipe
from turncue_flows.storage.records import Summary, write_json
from turncue_flows.storage.streaming import rows_in

if TYPE_CHECKING:
    from turncue.turnfsm.setups import Lineage
    from turncue_flows.recipes.pipeline.run import Run

BUNDLE, REPORT, PAGE = "bundle", "report.json", "report.html"
DESCRIPTION = f"export/{BUNDLE}/{MANIFEST}"  # all of an exported bundle that the driver needs


def export(context: Context[Any], write: Callable[[Path], Summary], reads: Sequence[Path]) -> Summary:
    """`write` fills a bundle's folder. It runs on a machine of the kind that trains, since the head may be small."""
    run, folder = context.run, context.folder / BUNDLE
    if run.is_one_machine():
        run.mirror.pull(*reads)
        return write(folder)
    return run.map_shards(context, [Task(partial(write, folder), reads, folder / "*")], run.device().resource)[0]


def _write_bundle(
    lineage: "Lineage", recipe: Recipe, sleep: SleepConfig | None, scenes: Folder, folder: Path
) -> Summary:
    from turncue.turnfsm.data.features import TYPICAL_CLIPS, typical_audio
    from turncue.turnfsm.weights import save_bundle

    model, files = lineage.model(), files_of(scenes, "train")
    audio = typical_audio(SceneStore(files[:: max(1, len(files) // TYPICAL_CLIPS)]))
    save_bundle(model, folder, recipe.export, audio).model_copy(update={"sleep": sleep}).write(folder)
    return exported_sizes(model, folder)


def _export(context: Context) -> Summary:
    run, lineage = context.run, lineage_of(context)
    scenes = run.mirror.streamed(context.inputs["scenes"].folder)
    return export(context, partial(_write_bundle, lineage, run.recipe, run.sleep, scenes), lineage.files)


class _Scoring(NamedTuple):
    """Of one split."""

    share: float  # of its rows
    bundles: dict[str, Path]
    with_baseline: bool


def _trace_shard(by_split: dict[str, _Scoring], folder: Path, shard: Shard) -> None:
    share, bundles, with_baseline = by_split[shard.stem.split("-")[0]]
    detectors = {name: Detector.load(bundle) for name, bundle in bundles.items()}
    traces = trace(thinned(read_rows(shard.open()), share), detectors, SileroSmartTurn() if with_baseline else None)
    write_traces(traces, folder / f"{shard.stem}.traces")


def scoring_resource(run: "Run") -> str | None:
    """Only a model that is too large for a CPU is scored on an accelerator."""
    return run.device().resource if run.recipe.export == "bfloat16" else None


def _traces_of(context: Context, by_split: dict[str, _Scoring]) -> dict[str, list[Trace]]:
    run, shards = context.run, {name: context.files("version", f"{DATASET}/{name}-*.parquet") for name in by_split}
    bundles = list({bundle for scoring in by_split.values() for bundle in scoring.bundles.values()})
    work, pool = partial(_trace_shard, by_split, context.folder), run.pool(context, scoring_resource(run))
    pool.map_files(list(chain(*shards.values())), work, "{}.traces", bundles)
    run.mirror.pull(context.folder, pattern="*.traces")
    return {
        name: [one for shard in own for one in read_traces(context.folder / f"{shard.stem}.traces")]
        for name, own in shards.items()
    }


def _evaluate(context: Context) -> Summary:
    """Thresholds come from the dev split alone; the test split only scores them."""
    from turncue.evaluation.reports.report_page import report_page

    run, exported = context.run, context.inputs["export"].folder / BUNDLE
    config, tested = run.recipe.evaluate, {MODEL: exported} | ({BEFORE: run.start_bundle} if run.start_bundle else {})
    sizes = context.inputs["version"].summary["splits"]
    dev = _Scoring(min(1, config.max_dev_rows / max(1, sizes["dev"])), {MODEL: exported}, False)
    test = _Scoring(min(1, config.max_test_rows / max(1, sizes["test"])), tested, config.smart_turn)
    traces = _traces_of(context, {"dev": dev, "test": test})
    start = read_description(run.start_bundle or exported)
    assert isinstance(start, TurnFSMManifest)
    current = start.thresholds
    thresholds = calibrate(traces["dev"], MODEL, config.wait_budgets_s, current, config.thresholds)
    before = {BEFORE: current["medium"]} if run.start_bundle else {}
    report = build_report(traces["test"], {MODEL: thresholds["medium"]} | before)
    write_json(context.folder / REPORT, report)
    metrics = headline(report)
    if "align" in context.inputs:
        metrics["align"] = context.inputs["align"].summary["losses"]
    final = write_final_bundle(context, metrics=metrics, thresholds=thresholds, answers=start.answers)
    rows = rows_in(context.streamed(context.files("version", TEST_ROWS)))
    name = read_description(final).name
    page = report_page(name, report, traces["test"], thresholds["medium"], rows, clips=config.report_clips)
    (context.folder / PAGE).write_text(page, "utf-8")
    return {"metrics": metrics, "against": against(report["all"]), "not_calibrated": why_not_calibrated(traces["dev"])}


def write_final_bundle(context: Context[Any], **found: Any) -> Path:
    """The exported bundle, with where it came from and what evaluation found."""
    exported = context.inputs["export"].folder / BUNDLE
    origin = {"recipe": context.run.recipe.name, "data_hash": context.inputs["version"].key}
    final, manifest = context.folder / BUNDLE, read_description(exported)
    for name in manifest.files:
        context.run.mirror.copy(exported / name, final / name)
    manifest.model_copy(update=origin | {"code_version": code_version()} | found).write(final)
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
    settings=lambda run: [run.recipe.export, run.sleep, run.recipe.tune and run.recipe.tune.share],
    work=_export,
    describe=describe_export,
)
EVALUATE = Stage(
    "evaluate",
    needs=("version", "align", "export"),
    reads=[DESCRIPTION],
    settings=lambda run: [run.recipe.evaluate, run.recipe.name],
    work=_evaluate,
    describe=_describe_scores,
)
