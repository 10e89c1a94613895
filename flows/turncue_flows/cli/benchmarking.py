"""`turncue bench`."""

import json
from typing import Annotated

import typer

from turncue.bundle import resolve
from turncue.core.runtime import require_extra
from turncue.streaming.detector import Detector
from turncue_flows.cli import tables
from turncue_flows.cli.options import JsonOption, ModelOption, WorkdirOption
from turncue_flows.storage.workdir import Workdir

app = typer.Typer()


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
    from turncue.evaluation.speed import measure

    folder = Workdir.choose(workdir)
    if load or url:
        require_extra("serve", "a load test")
        from turncue_flows.serving.loadtest.runner import load_test_own, load_test_url

        results = load_test_url(url) if url else load_test_own(str(resolve(model)), folder)
        print(json.dumps(results) if as_json else tables.load_text(results))
        return
    measures = measure(Detector.load(model), seconds)
    print(json.dumps(measures) if as_json else tables.speed_text(measures))
