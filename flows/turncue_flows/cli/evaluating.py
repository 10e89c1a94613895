"""`turncue eval`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from turncue.bundle import BUNDLED
from turncue.bundle.policy import Eagerness
from turncue.core.errors import TurncueError
from turncue.core.runtime import require_extra
from turncue.streaming.detector import Detector
from turncue_flows.cli import tables, verdicts
from turncue_flows.cli.options import (
    CorrectionsOption,
    EagernessOption,
    JsonOption,
    SplitOption,
    UserChannelOption,
    WorkdirOption,
)
from turncue_flows.core import console
from turncue_flows.storage.workdir import Workdir

app = typer.Typer()


@app.command(
    "eval",
    short_help="Score a model, or say which of two is better.",
    epilog="Example: turncue eval calls/ --model models:/turncue@champion --model models:/turncue@challenger",
)
def evaluate(
    data: Annotated[
        list[str], typer.Argument(metavar="DATA", help="What `run --data` takes, or Full-Duplex-Bench's folders.")
    ],
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="REF", help="Default: bundled. Give two to judge the second against the first."
        ),
    ] = None,
    split: SplitOption = None,
    user_channel: UserChannelOption = None,
    eagerness: EagernessOption = "medium",
    smart_turn: Annotated[bool | None, typer.Option(help="It takes most of the time. Default: with one model.")] = None,
    page: Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Also write an HTML report.")] = None,
    clips: Annotated[int, typer.Option(min=0, max=200, help="Mistakes whose audio goes into it.")] = 12,
    corrections: CorrectionsOption = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model beside a silence timer and, if Pipecat is installed, Silero with Smart Turn.

    Two models are compared on the same pauses, each at the settings that it ships with.
    """
    require_extra("train", "turncue eval")
    from turncue.corpus.forgotten import marked_in
    from turncue.corpus.labelling.checking import Corrections
    from turncue.corpus.notices import tell_nobody
    from turncue.corpus.rules import DataConfig
    from turncue.evaluation.reports.report import BEFORE, MODEL, against, build_report, pause_by_pause
    from turncue.evaluation.reports.verdict import findings
    from turncue.evaluation.reports.verdict import verdicts as in_words
    from turncue.evaluation.scenarios import case_folders
    from turncue.evaluation.scoring import given_rows, labelled_rows, traces_beside_baseline
    from turncue_flows.compute.cluster import cores
    from turncue_flows.storage.corrections import corrections_at
    from turncue_flows.storage.mirror import Mirror

    if len(models := models or [BUNDLED]) > 2:
        raise TurncueError("give --model once, or twice to compare two")
    home, refs = Workdir.choose(workdir), dict(zip((MODEL, BEFORE), reversed(models), strict=False))
    detectors, is_pair = {system: Detector.load(ref) for system, ref in refs.items()}, len(refs) == 2
    paths = [Mirror(home.root).local_data(location) for location in data]
    config = DataConfig.model_validate({"user_channel": user_channel})
    if folders := case_folders(paths):
        if page:
            raise TurncueError("--report is for turns, not for Full-Duplex-Bench's layout; use --json")
        if is_pair:
            raise TurncueError("two models are compared on turns; score Full-Duplex-Bench's layout one model at a time")
        report = _scenario_report(folders, detectors[MODEL], eagerness, user_channel)
        _print(report, eagerness, tables.report_text(report, main_only=False), as_json)
        return
    checked = Corrections(corrections_at(corrections, home).read())
    with console.progress("eval", "batches") as advance:
        rows = labelled_rows(paths, config, split, console.notice, advance, checked, marked_in(home.root))
        traces = traces_beside_baseline(rows, detectors, not is_pair if smart_turn is None else smart_turn, cores())
    policies = {system: detector.manifest.thresholds[eagerness] for system, detector in detectors.items()}
    report = build_report(traces, policies)
    if is_pair:
        report["all"]["comparison"] = against(report["all"])[BEFORE] | {
            "models": models,
            "pauses_cut_off": pause_by_pause(traces, policies),
            "findings": findings(report["all"], BEFORE),
        }
    text = (
        verdicts.comparison_text(report) if is_pair else "\n".join([tables.report_text(report), "", *in_words(report)])
    )
    _print(report, eagerness, text, as_json)
    if page:
        from turncue.evaluation.reports.report_page import report_page

        # Only corrections change a row's audio, and without them finding the speech again would be wasted.
        rows = given_rows(paths, config)
        if checked.all:
            rows = labelled_rows(paths, config, split, tell_nobody, lambda *_: None, checked)
        title, names = detectors[MODEL].manifest.name, refs if is_pair else {}
        html = report_page(title, report, traces, policies[MODEL], rows, clips, eagerness=eagerness, names=names)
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
