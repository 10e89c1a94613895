"""The `turncue` command. Each command imports what it needs, so that the base install can start it."""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated, Literal

import typer

from turncue.errors import TurncueError
from turncue.runtime import require_extra
from turncue.streaming.policy import Eagerness
from turncue_flows import console, tables
from turncue_flows.privacy import stop_usage_reports
from turncue_flows.workdir import Workdir

app = typer.Typer(
    help="A streaming turn detector for voice agents, and the platform that retrains and ships it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelOption = Annotated[
    str | None,
    typer.Option(metavar="REF", help="A bundle folder, an s3:// URI or models:/turncue@champion. Default: bundled."),
]
WorkdirOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Holds data and registry. Default: .turncue")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EagernessOption = Annotated[
    Eagerness, typer.Option(case_sensitive=False, help="Higher answers sooner, and cuts in more.")
]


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


@app.command(epilog="Example: turncue run --data calls/ --set train.epochs=4")
def run(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or a name from `turncue recipes`.")] = "quickstart",
    data: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A folder, manifest or Parquet file. Repeatable.")
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe.")
    ] = None,
    until: Annotated[str, typer.Option(metavar="STAGE", help="Stop after this stage.")] = "register",
    receipt: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the result here.")] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train, evaluate and register a model. Stages whose inputs have not changed are skipped."""
    require_extra("train", "turncue run")
    from turncue_flows.recipe import load_recipe

    folder, chosen = Workdir.choose(workdir), load_recipe(recipe, overrides or [], data or [])
    from turncue_flows.run import run_recipe

    result = run_recipe(chosen, folder, until)
    if receipt:
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.write_text(json.dumps(result | {"recipe": chosen.as_file()}, indent=1) + "\n", "utf-8")
    if as_json:
        print(json.dumps(result))
    elif "bundle" in result:
        print(f"Try it: turncue detect FILE --model {result['bundle']}")


@app.command("eval", epilog="Example: turncue eval calls/ --model models:/turncue@challenger")
def evaluate(
    data: Annotated[list[Path], typer.Argument(metavar="DATA", help="Anything that `run --data` takes.")],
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
    from turncue.evaluation.scoring import score
    from turncue.streaming.detector import Detector

    Workdir.choose(workdir)
    with console.progress("eval") as advance:
        report = score(
            data,
            Detector.load(model),
            eagerness,
            split,
            smart_turn,
            on_bad_row=lambda bad: console.say(f"turncue: {bad.row}: {bad.cause}"),
            on_progress=lambda done, total: advance(done, total, "batches"),
        )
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


@app.command()
def recipes() -> None:
    """List the built-in recipes."""
    require_extra("train", "turncue recipes")
    from turncue_flows.recipe import built_in, load_recipe

    for name in built_in():
        print(f"{name:<27} {load_recipe(name).description}")


@app.command(epilog="Example: turncue serve --model models:/turncue@champion --port 8000")
def serve(
    model: ModelOption = None,
    host: Annotated[str, typer.Option(help="Anything but loopback opens the server to the network.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    ingress: Annotated[
        Literal["proxy", "haproxy"], typer.Option(help="haproxy holds far more calls, but not on loopback alone.")
    ] = "proxy",
    workdir: WorkdirOption = None,
) -> None:
    """Serve a model over WebSocket and HTTP until interrupted."""
    require_extra("serve", "turncue serve")
    from turncue_flows.serving.deploy import serving

    with serving(model, host, port, Workdir.choose(workdir), ingress) as name:
        print(f"Serving {name} at ws://{host}:{port}/v1/stream", flush=True)
        threading.Event().wait()


@app.command()
def demo(workdir: WorkdirOption = None) -> None:
    """Run every stage on the sample corpus, serve the result, and stream a turn through it."""
    for extra in ("train", "serve"):
        require_extra(extra, "turncue demo")
    from turncue_flows.demo import run_demo

    for event in run_demo(Workdir.choose(workdir)):
        print(tables.event_line(event), flush=True)


@app.command(epilog="Example: turncue synth corpus/ en_US-john-medium en_US-ljspeech-medium --minutes 30")
def synth(
    folder: Path,
    voices: Annotated[list[str], typer.Argument(metavar="VOICE", help="Piper voice names, or Kokoro .bin files.")],
    text: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="What to say. Repeatable.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="KIND", help="Such as dictation. Repeatable.")] = None,
    minutes: Annotated[float, typer.Option(min=0.1, max=600_000)] = 20,
    seed: int = 0,
    workdir: WorkdirOption = None,
) -> None:
    """Write a corpus of synthetic turns, with hesitations, dictation, short answers and backchannels."""
    require_extra("synth", "turncue synth")
    from turncue_flows.synthesis import write_corpus

    rows = write_corpus(folder, voices, text or [], only or [], minutes, seed, Workdir.choose(workdir))
    print(f"{rows} rows in {folder}")


def main() -> None:
    stop_usage_reports()
    # The matrices that NumPy sees are too small to gain from threads, which would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Either signal unwinds the command, which stops what it started.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        app()
    except (TurncueError, OSError) as error:
        console.say(f"turncue: {error}")
        sys.exit(1)
