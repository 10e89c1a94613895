"""`turncue bench`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from turncue.bundle import resolve
from turncue.core.runtime import require_extra
from turncue.streaming.detector import Detector
from turncue_flows.cli import tables
from turncue_flows.cli.options import JsonOption, ModelOption, UserChannelOption, WorkdirOption
from turncue_flows.storage.workdir import Workdir

app = typer.Typer()


@app.command(short_help="Measure CPU cost, or a server's capacity.", epilog="Example: turncue bench --load")
def bench(
    model: ModelOption = None,
    seconds: Annotated[float, typer.Option(min=10, max=3600, help="Of audio in each round or load test.")] = 120,
    audio: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Your own whole calls: files, folders or Parquet.")
    ] = None,
    user_channel: UserChannelOption = None,
    load: Annotated[bool, typer.Option("--load", help="Instead, find how many live calls a server holds.")] = False,
    url: Annotated[str | None, typer.Option(help="Load-test this ws://HOST:PORT/v1/stream, not a new server.")] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure CPU cost beside Silero with Smart Turn, on whole calls and on dense speech."""
    require_extra("train", "turncue bench")
    from turncue.evaluation.speed import first_calls, measure

    folder = Workdir.choose(workdir)
    calls = first_calls(audio, seconds, user_channel) if audio else []
    if load or url:
        require_extra("serve", "a load test")
        from turncue_flows.serving.loadtest.runner import calls_to_play, load_test_own, load_test_url

        played = calls_to_play(calls)
        results = load_test_url(url, played) if url else load_test_own(str(resolve(model)), played, folder)
        print(json.dumps(results) if as_json else tables.load_text(results))
        return
    measures = measure(Detector.load(model), seconds, calls)
    print(json.dumps(measures) if as_json else tables.speed_text(measures))
