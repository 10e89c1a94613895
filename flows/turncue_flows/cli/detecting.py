"""Commands that run a model."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from turncue.errors import TurncueError
from turncue.runtime import require_extra
from turncue_flows import console, tables
from turncue_flows.cli.options import EagernessOption, JsonOption, ModelOption, WorkdirOption
from turncue_flows.workdir import Workdir

app = typer.Typer()


@app.command(epilog="Example: turncue detect call.wav --channel 0 --playback 0-3.5,8-9")
def detect(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", readable=False)],
    model: ModelOption = None,
    as_json: JsonOption = False,
    frames: Annotated[bool, typer.Option("--frames", help="Add the probabilities of every 80 ms step.")] = False,
    playback: Annotated[str, typer.Option(metavar="SPANS", help="When the agent speaks, in seconds.")] = "",
    eagerness: EagernessOption = "medium",
    channel: Annotated[int | None, typer.Option(min=0, help="Hear one channel, from 0, not their mix.")] = None,
    workdir: WorkdirOption = None,
) -> None:
    """Print the turn events of recordings."""
    from turncue.audio.files import open_file
    from turncue.streaming.detector import Detector
    from turncue.streaming.recordings import detect_file, parse_playback

    Workdir.choose(workdir)
    spans, detector, failed = parse_playback(playback), Detector.load(model), False
    for path in files:
        try:
            with open_file(path) as file:
                for output in detect_file(
                    detector, file, channel=channel, playback=spans, eagerness=eagerness, frames=frames
                ):
                    fields = output.to_dict()
                    print(
                        json.dumps(fields | {"file": str(path)}) if as_json else f"{path} {tables.event_line(fields)}"
                    )
        except TurncueError as error:
            failed = True
            console.say(f"turncue: {path}: {error}")
    raise typer.Exit(failed)


@app.command("eval", epilog="Example: turncue eval calls/ --model models:/turncue@challenger")
def evaluate(
    data: Annotated[list[str], typer.Argument(metavar="DATA", help="Anything that `run --data` takes.")],
    model: ModelOption = None,
    split: Annotated[
        Literal["train", "dev", "test"] | None, typer.Option(help="Leave out rows of other splits.")
    ] = None,
    eagerness: EagernessOption = "medium",
    smart_turn: Annotated[bool, typer.Option(help="It takes most of the time.")] = True,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model beside a silence timer and, if Pipecat is installed, Silero with Smart Turn."""
    require_extra("train", "turncue eval")
    from turncue.evaluation.scoring import labelled_rows, score
    from turncue.streaming.detector import Detector
    from turncue_flows.mirror import Mirror

    mirror, detector = Mirror(Workdir.choose(workdir).root, None), Detector.load(model)
    with console.progress("eval") as advance:
        paths = [mirror.local_data(location) for location in data]
        rows = labelled_rows(paths, split, console.bad_row, lambda done, total: advance(done, total, "batches"))
        report = score(rows, detector, eagerness, smart_turn)
    print(json.dumps(report) if as_json else tables.report_text(report))


@app.command()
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
    from turncue.streaming.detector import Detector

    folder = Workdir.choose(workdir)
    if load or url:
        require_extra("serve", "a load test")
        from turncue_flows.serving.load_test import load_test_own, load_test_url

        results = load_test_url(url) if url else load_test_own(str(resolve(model)), folder)
        print(json.dumps(results) if as_json else tables.load_text(results))
        return
    measures = measure(Detector.load(model), seconds)
    print(json.dumps(measures) if as_json else tables.speed_text(measures))
