"""Commands that run a model."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from turncue.errors import TurncueError
from turncue.runtime import require_extra
from turncue.streaming.detector import Detector
from turncue.streaming.policy import Eagerness
from turncue_flows import console, tables
from turncue_flows.cli.options import EagernessOption, JsonOption, ModelOption, SplitOption, WorkdirOption
from turncue_flows.workdir import Workdir

app = typer.Typer()


@app.command(epilog="Example: turncue detect call.wav --channel 0 --playback 0-3.5,8-9 --plot call.png")
def detect(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", readable=False, help="Or - for raw audio on a pipe.")],
    model: ModelOption = None,
    url: Annotated[str | None, typer.Option(help="Use this server, as in ws://HOST:8000.")] = None,
    as_json: JsonOption = False,
    frames: Annotated[bool, typer.Option("--frames", help="Add the probabilities of every 80 ms step.")] = False,
    playback: Annotated[str, typer.Option(metavar="SPANS", help="When the agent speaks, in seconds.")] = "",
    eagerness: EagernessOption = "medium",
    channel: Annotated[int | None, typer.Option(min=0, help="Hear one channel, from 0, not their mix.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it, as .png, .svg or .pdf.")] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For Audacity (.txt) or Praat (.TextGrid).")
    ] = None,
    sample_rate: Annotated[int, typer.Option("--sample-rate", "--rate", help="Of raw audio.")] = 16000,
    encoding: Annotated[Literal["pcm16", "mulaw", "float32"], typer.Option(help="Of raw audio.")] = "pcm16",
    workdir: WorkdirOption = None,
) -> None:
    """Print the turn events of recordings."""
    from turncue.streaming.recordings import parse_playback
    from turncue_flows.cli.recordings import STANDARD_INPUT, Exports, Hearing, source_of

    Workdir.choose(workdir)
    hearing = Hearing(source_of(model, url), eagerness, channel, parse_playback(playback), (sample_rate, encoding))
    (exports := Exports(plot, labels)).check(files)
    failed = False
    for path in files:
        try:
            kept = []
            for output in hearing.outputs(path, frames or bool(plot)):
                kept += [output] * bool(plot or labels)
                if frames or output.type != "frame":
                    fields = output.to_dict()
                    line = (
                        json.dumps(fields | {"file": str(path)}) if as_json else f"{path} {tables.event_line(fields)}"
                    )
                    print(line, flush=path == STANDARD_INPUT)
            exports.write(path, kept, hearing)
        except TurncueError as error:
            failed = True
            console.say(f"turncue: {path}: {error}")
    raise typer.Exit(failed)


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
    eagerness: EagernessOption = "medium",
    smart_turn: Annotated[bool, typer.Option(help="It takes most of the time.")] = True,
    page: Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Also write an HTML report.")] = None,
    clips: Annotated[int, typer.Option(min=0, max=200, help="Mistakes whose audio goes into it.")] = 12,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model beside a silence timer and, if Pipecat is installed, Silero with Smart Turn."""
    require_extra("train", "turncue eval")
    from turncue.evaluation.report import MODEL, build_report
    from turncue.evaluation.scenarios import case_folders
    from turncue.evaluation.scoring import given_rows, labelled_rows, traces_beside_peer
    from turncue_flows.mirror import Mirror

    mirror, detector = Mirror(Workdir.choose(workdir).root, None), Detector.load(model)
    paths = [mirror.local_data(location) for location in data]
    if folders := case_folders(paths):
        if page:
            raise TurncueError("--report is for turns, not for Full-Duplex-Bench's layout; use --json")
        report = _scenario_report(folders, detector, eagerness)
        print(json.dumps(report) if as_json else tables.report_text(report, main_only=False))
        return
    with console.progress("eval") as advance:
        rows = labelled_rows(paths, split, console.bad_row, lambda done, total: advance(done, total, "batches"))
        traces = traces_beside_peer(rows, detector, smart_turn)
    report = build_report(traces, {MODEL: (policy := detector.manifest.thresholds[eagerness])})
    print(json.dumps(report) if as_json else tables.report_text(report))
    if page:
        from turncue.pictures.report_page import report_page

        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(report_page(detector.manifest.name, report, traces, policy, given_rows(paths), clips), "utf-8")


def _scenario_report(folders: list[Path], detector: Detector, eagerness: Eagerness) -> dict[str, Any]:
    from turncue.evaluation.duplex import duplex_report, outcomes
    from turncue.evaluation.scenarios import Case, read_cases

    def cases() -> Iterator[Case]:
        with console.progress("eval") as advance:
            for done, folder in enumerate(folders):
                advance(done, len(folders), "cases")
                for case in read_cases(folder):
                    if isinstance(case, Case):
                        yield case
                    else:
                        console.bad_row(case)

    if not (found := outcomes(cases(), detector, eagerness=eagerness)):
        raise TurncueError("the data has no cases to score")
    return duplex_report(found)


@app.command(short_help="Measure CPU cost, or a server's capacity.", epilog="Example: turncue bench --load")
def bench(
    model: ModelOption = None,
    seconds: Annotated[float, typer.Option(min=10, max=3600, help="Of audio in each round.")] = 120,
    load: Annotated[bool, typer.Option("--load", help="Instead, find how many live calls a server holds.")] = False,
    url: Annotated[str | None, typer.Option(help="Load-test this ws://HOST:PORT/v1/stream, not a new server.")] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure CPU cost beside Silero with Smart Turn, on the same audio."""
    require_extra("train", "turncue bench")
    from turncue.bundle import resolve
    from turncue.evaluation.speed import measure

    folder = Workdir.choose(workdir)
    if load or url:
        require_extra("serve", "a load test")
        from turncue_flows.serving.load_test import load_test_own, load_test_url

        results = load_test_url(url) if url else load_test_own(str(resolve(model)), folder)
        print(json.dumps(results) if as_json else tables.load_text(results))
        return
    measures = measure(Detector.load(model), seconds)
    print(json.dumps(measures) if as_json else tables.speed_text(measures))
