"""`turncue review`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from turncue.core.errors import TurncueError
from turncue.core.runtime import require_extra
from turncue.streaming.detector import Detector
from turncue_flows.cli.options import DataArgument, ModelOption, UserChannelOption, WorkdirOption
from turncue_flows.storage import s3
from turncue_flows.storage.workdir import Workdir

app = typer.Typer()


@app.command(short_help="Check the most doubtful labels by ear.", epilog="Example: turncue review calls/")
def review(
    data: DataArgument,
    model: ModelOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On loopback. 0 takes any that is free.")] = 8100,
    max_turns: Annotated[int, typer.Option(min=1, max=20_000, help="To read, from the newest calls.")] = 1000,
    user_channel: UserChannelOption = None,
    corrections: Annotated[
        str | None, typer.Option(metavar="FILE", help="Where verdicts go. Default: corrections.jsonl in the workdir.")
    ] = None,
    workdir: WorkdirOption = None,
) -> None:
    """Open a local page that plays the pauses and overlaps whose labels the model doubts most, for a verdict on each.

    Verdicts are saved at once, and later runs use them. Held-out turns are copied, with their audio, to the gate set.
    """
    require_extra("train", "turncue review")
    from turncue.corpus.corrections import CorrectionFile
    from turncue.corpus.labelling.checking import Corrections
    from turncue.corpus.rules import DataConfig
    from turncue_flows.review import server
    from turncue_flows.review.cases import cases_of
    from turncue_flows.review.session import Session
    from turncue_flows.storage.turns import newest_turns_in

    if s3.is_uri(corrections):
        raise TurncueError("verdicts are saved on this machine; copy the file and its gate set to S3 afterwards")
    home, config = Workdir.choose(workdir), DataConfig.model_validate({"paths": data, "user_channel": user_channel})
    file = CorrectionFile(Path(corrections).expanduser().absolute() if corrections else home.corrections)
    with server.listen(port) as listener:
        earlier, detector = Corrections(file.read()), Detector.load(model)
        turns = list(newest_turns_in(config, home, max_turns, keeps_overlap=lambda _: True))
        if not (cases := cases_of(turns, detector, earlier)):
            raise TurncueError("the data has no speech to review")
        home.create()
        file.path.parent.mkdir(parents=True, exist_ok=True)
        session = Session(cases, file, home.root, user_channel)
        with suppress(KeyboardInterrupt):
            server.serve(session, listener, lambda url: print(f"Review at {url} and end with Ctrl-C", flush=True))
    done = session.progress()
    print(
        f"{done['checked']} checked and {done['corrected']} corrected, in {file.path}. "
        f"The gate set has {done['gate_set']} turns."
    )
