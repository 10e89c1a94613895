"""What each stage leaves for DVC. Callers' audio and words stay in the workdir, where they can be deleted."""

import csv
import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from turncue.evaluation.reports.report import MODEL, TIMER, frontier
from turncue.evaluation.trace_files import read_traces
from turncue_flows.recipes.pipeline.run import Run
from turncue_flows.recipes.pipeline.stage import fetch
from turncue_flows.recipes.pipeline.stages import release, shipping, training
from turncue_flows.registry.tracking import is_plotted
from turncue_flows.storage.records import CURVE, Summary, read_curve, write_json

FORMAT_VERSION = 1
RESULTS = Path("results")
REGISTERED = RESULTS / "registered.json"
_PLOTS = RESULTS / "plots"


class Output(NamedTuple):
    path: Path
    role: Literal["cached", "metrics", "plot"]  # the last two are small, and go into git
    write: Callable[[Run[Any], Path], None]
    plot: dict[str, str] | None = None  # as `dvc.yaml` describes one


def receipt_of(stage: str) -> Path:
    return RESULTS / "stages" / f"{stage}.json"


def outputs_of(kind: str, stage: str) -> list[Output]:
    outputs = [Output(receipt_of(stage), "cached", partial(_write_receipt, stage))]
    if stage in training.NAMES:
        for name, write in {"loss": _write_loss, "dev_loss": _write_dev_loss}.items():
            plot = {"x": "step", "y": name, "title": f"{kind}: {stage}, {name.replace('_', ' ')}"}
            outputs.append(Output(_PLOTS / f"{stage}_{name}.csv", "plot", partial(write, stage), plot))
    if stage == "evaluate":
        outputs += [
            Output(RESULTS / "model", "cached", _write_model),
            Output(RESULTS / release.REPORT, "cached", _write_report),
            Output(RESULTS / "metrics.json", "metrics", _write_metrics),
            *_EVALUATION_PLOTS[kind],
        ]
    return outputs


def write_outputs(stage: str, run: Run[Any]) -> None:
    for output in outputs_of(run.recipe.kind, stage):
        output.path.parent.mkdir(parents=True, exist_ok=True)
        output.write(run, output.path)


def write_registered(result: Summary) -> None:
    kept = {key: result[key] for key in ("model", "data_hash", "gate_failures")}
    write_json(REGISTERED, {"format_version": FORMAT_VERSION, **kept})


def _write_receipt(stage: str, run: Run[Any], path: Path) -> None:
    """The key is all that later stages depend on, so DVC reruns just those that the flow would."""
    write_json(path, {"format_version": FORMAT_VERSION, "key": run.results[stage].key})


def _write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *rows])


def _curve(stage: str, run: Run[Any]) -> list[dict[str, float]]:
    fetch(run, [f"{stage}/{CURVE}"])
    return read_curve(run.results[stage].folder)


def _write_loss(stage: str, run: Run[Any], path: Path) -> None:
    points = filter(is_plotted, _curve(stage, run))
    _write_table(path, ["step", "loss"], ((point["step"], point["loss"]) for point in points))


def _write_dev_loss(stage: str, run: Run[Any], path: Path) -> None:
    """At each checkpoint, and of the weights that were kept."""
    done = run.results[stage].summary
    points = [*_curve(stage, run), {"step": done["best_step"], **done["losses"]}]
    losses = {point["step"]: point["dev_loss"] for point in points if "dev_loss" in point}
    _write_table(path, ["step", "dev_loss"], sorted(losses.items()))


def _evaluated(run: Run[Any], pattern: str) -> Path:
    """The stage's folder, with those files in it."""
    fetch(run, [f"evaluate/{pattern}"])
    return run.results["evaluate"].folder


def _write_model(run: Run[Any], path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    shutil.copytree(_evaluated(run, f"{release.BUNDLE}/*") / release.BUNDLE, path)


def _write_report(run: Run[Any], path: Path) -> None:
    shutil.copyfile(_evaluated(run, release.REPORT) / release.REPORT, path)


def _write_metrics(run: Run[Any], path: Path) -> None:
    """The model's own, since the baselines' are in the report. A change of `test_set` shows in any diff."""
    metrics = run.results["evaluate"].summary["metrics"]
    own = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    write_json(path, {"test_set": shipping.scored_on(run), **own})


def _write_trade_off(system: str, run: Run[Any], path: Path) -> None:
    files = sorted(_evaluated(run, pattern := "test-*.traces").glob(pattern))
    waits, cutoffs = frontier([trace for file in files for trace in read_traces(file)], system) or ([], [])
    # Of the settings that cut off as much, the one that waits least.
    best = {round(share, 4): round(wait, 3) for wait, share in zip(waits[::-1], cutoffs[::-1], strict=True)}
    _write_table(path, ["mean_wait_s", "cutoffs"], sorted((wait, share) for share, wait in best.items()))


def _write_confusion(run: Run[Any], path: Path) -> None:
    confusion = run.results["evaluate"].summary["tuned"]["confusion"]
    pairs = ((label, given) for label in confusion for given, count in confusion[label].items() for _ in range(count))
    _write_table(path, ["actual", "predicted"], pairs)


def _write_token_f1(run: Run[Any], path: Path) -> None:
    sources = run.results["evaluate"].summary["tuned"]["sources"]
    rows = ((f"{token} in {name}", f1) for name, source in sources.items() for token, f1 in source["f1"].items())
    _write_table(path, ["token", "f1"], rows)


_EVALUATION_PLOTS = {
    "turnfsm": [
        Output(
            _PLOTS / f"{name}.csv",
            "plot",
            partial(_write_trade_off, system),
            {"x": "mean_wait_s", "y": "cutoffs", "title": f"{title}: pauses cut off at each mean wait"},
        )
        for name, system, title in [("trade_off", MODEL, "turnfsm"), ("timer_trade_off", TIMER, "a silence timer")]
    ],
    "hithink": [
        Output(
            _PLOTS / "confusion.csv",
            "plot",
            _write_confusion,
            {"template": "confusion", "x": "predicted", "y": "actual", "title": "hithink: labels"},
        )
    ],
    "tape": [
        Output(
            _PLOTS / "token_f1.csv",
            "plot",
            _write_token_f1,
            {"template": "bar_horizontal", "x": "f1", "y": "token", "title": "tape: F1 of each turn-taking token"},
        )
    ],
}
