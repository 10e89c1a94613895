"""`turncue detect`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from turncue.bundle.policy import Expect
from turncue.core.errors import TurncueError
from turncue_flows.cli import tables
from turncue_flows.cli.options import EagernessOption, JsonOption, ModelOption, UserChannelOption, WorkdirOption
from turncue_flows.core import console
from turncue_flows.storage.workdir import Workdir

app = typer.Typer()


@app.command(epilog="Example: turncue detect call.wav --user-channel 0 --plot call.png")
def detect(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", readable=False, help="Or - for raw audio on a pipe.")],
    model: ModelOption = None,
    url: Annotated[str | None, typer.Option(help="Use this server, as in ws://HOST:8000.")] = None,
    as_json: JsonOption = False,
    frames: Annotated[bool, typer.Option("--frames", help="Add the probabilities of every 80 ms step.")] = False,
    playback: Annotated[str, typer.Option(metavar="SPANS", help="When the agent speaks, in seconds.")] = "",
    eagerness: EagernessOption = "medium",
    expect: Annotated[
        Expect | None, typer.Option(case_sensitive=False, help="The kind of answer that every turn is.")
    ] = None,
    channel: Annotated[int | None, typer.Option(min=0, help="Hear one channel, from 0, not their mix.")] = None,
    user_channel: UserChannelOption = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it, as .png, .svg or .pdf.")] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For Audacity (.txt) or Praat (.TextGrid).")
    ] = None,
    sample_rate: Annotated[int, typer.Option("--sample-rate", "--rate", help="Of raw audio.")] = 16000,
    encoding: Annotated[Literal["pcm16", "mulaw", "float32"], typer.Option(help="Of raw audio.")] = "pcm16",
    workdir: WorkdirOption = None,
) -> None:
    """Print the turn events of recordings."""
    from turncue.audio.user_audio import ReadOptions
    from turncue.streaming.recordings import parse_playback
    from turncue_flows.cli.recordings import STANDARD_INPUT, Detection, Exports, Inputs, source_of

    Workdir.choose(workdir)
    spans = parse_playback(playback)
    (exports := Exports(plot, labels)).check(files)
    inputs = Inputs(files, ReadOptions(channel=channel, user_channel=user_channel), sample_rate, encoding)
    detection = Detection(source_of(model, url), eagerness, spans, frames=frames or bool(plot), expect=expect)
    failed = False
    for path in files:
        try:
            with inputs.open(path) as audio:
                is_live = path == STANDARD_INPUT
                if plot or labels:
                    outputs = exports.written_after(path, audio, detection)
                else:
                    outputs = detection.outputs(audio, is_live)
                for output in outputs:
                    if frames or output.type != "frame":
                        print(_line(path, output.to_dict(), as_json), flush=is_live)
        except TurncueError as error:
            failed = True
            console.say(f"turncue: {path}: {error}")
    raise typer.Exit(failed)


def _line(path: Path, fields: dict[str, Any], as_json: bool) -> str:
    return json.dumps(fields | {"file": str(path)}) if as_json else f"{path} {tables.event_line(fields)}"
