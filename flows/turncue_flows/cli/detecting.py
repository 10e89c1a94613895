"""`turncue detect`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from turncue.errors import TurncueError
from turncue_flows import console, tables
from turncue_flows.cli.options import EagernessOption, JsonOption, ModelOption, WorkdirOption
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
