"""`turncue eval`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from turncue.bundle.policy import Eagerness
from turncue.core.errors import TurncueError
from turncue.core.runtime import require_extra
from turncue.streaming.detector import Detector
from turncue_flows.cli import tables
from turncue_flows.cli.options import (
    EagernessOption,
    JsonOption,
    ModelOption,
    SplitOption,
    UserChannelOption,
    WorkdirOption,
)
from turncue_flows.core import console
from turncue_flows.storage.workdir import Workdir

app = typer.Typer()


@app.command(
    "eval",
    short_help="Score a model beside the baselines.",
    epilog="Example: turncue eval calls/ --model models:/turncue@challenger --report report.html",
)
def evaluate(
    data: Annotated[
        list[str], typer.Argument(metavar="DATA", help="What `run --data` takes, or Full-Duplex-Bench's folders.")
    ],
    model: ModelOption = None,
    split: SplitOption = None,
    user_channel: UserChannelOption = None,
    eagerness: EagernessOption = "medium",
    smart_turn: Annotated[bool, typer.Option(help="It takes most of the time.")] = True,
    page: Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Also write an HTML report.")] = None,
    clips: Annotated[int, typer.Option(min=0, max=200, help="Mistakes whose audio goes into it.")] = 12,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model beside a silence timer and, if Pipecat is installed, Silero with Smart Turn."""
    require_extra("train", "turncue eval")
    from turncue.corpus.rules import DataConfig
    from turncue.evaluation.reports.report import MODEL, build_report
    from turncue.evaluation.reports.verdict import verdicts
    from turncue.evaluation.scenarios import case_folders
    from turncue.evaluation.scoring import given_rows, labelled_rows, traces_beside_baseline
    from turncue_flows.compute.cluster import cores
    from turncue_flows.storage.mirror import Mirror

    mirror, detector = Mirror(Workdir.choose(workdir).root, None), Detector.load(model)
    paths = [mirror.local_data(location) for location in data]
    config = DataConfig.model_validate({"user_channel": user_channel})
    if folders := case_folders(paths):
        if page:
            raise TurncueError("--report is for turns, not for Full-Duplex-Bench's layout; use --json")
        report = _scenario_report(folders, detector, eagerness, user_channel)
        _print(report, eagerness, tables.report_text(report, main_only=False), as_json)
        return
    with console.progress("eval") as advance:
        rows = labelled_rows(paths, config, split, console.notice, lambda done, total: advance(done, total, "batches"))
        traces = traces_beside_baseline(rows, detector, smart_turn, cores())
    report = build_report(traces, {MODEL: (policy := detector.manifest.thresholds[eagerness])})
    _print(report, eagerness, "\n".join([tables.report_text(report), "", *verdicts(report)]), as_json)
    if page:
        from turncue.evaluation.reports.report_page import report_page

        rows = given_rows(paths, config)
        html = report_page(detector.manifest.name, report, traces, policy, rows, clips=clips, eagerness=eagerness)
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(html, "utf-8", errors="replace")  # a file's name need not be UTF-8


def _print(report: dict[str, Any], eagerness: Eagerness, text: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps(report | {"all": report["all"] | {"eagerness": eagerness}}))
    else:
        print(f"At {eagerness} eagerness. Brackets are 95 % intervals.\n\n{text}")


def _scenario_report(
    folders: list[Path], detector: Detector, eagerness: Eagerness, user_channel: int | None
) -> dict[str, Any]:
    from turncue.evaluation.duplex import duplex_report, outcomes
    from turncue.evaluation.scenarios import Case, read_cases

    def cases() -> Iterator[Case]:
        with console.progress("eval") as advance:
            for done, folder in enumerate(folders):
                advance(done, len(folders), "cases")
                for case in read_cases(folder, user_channel):
                    if isinstance(case, Case):
                        yield case
                    else:
                        console.notice(case)

    if not (found := outcomes(cases(), detector, eagerness=eagerness)):
        raise TurncueError("the data has no cases to score")
    return duplex_report(found)
