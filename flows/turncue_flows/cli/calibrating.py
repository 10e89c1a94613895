"""`turncue calibrate`."""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from turncue.bundle import BUNDLED
from turncue.core.errors import TurncueError
from turncue.core.runtime import require_extra
from turncue_flows.cli import verdicts
from turncue_flows.cli.options import (
    CorrectionsOption,
    DataArgument,
    JsonOption,
    ModelOption,
    UserChannelOption,
    WorkdirOption,
)
from turncue_flows.storage.workdir import Workdir

_WAITS_S, _CUTOFFS = (0.2, 2), (0.001, 0.9)

app = typer.Typer()


@app.command(
    short_help="Fit a model's thresholds to your calls.", epilog="Example: turncue calibrate calls/ --wait 0.7"
)
def calibrate(
    data: DataArgument,
    model: ModelOption = None,
    wait: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The mean wait to keep within. Default: the present one.")
    ] = None,
    cutoffs: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Or the share of pauses to cut off at most: 0.1 or 10%.")
    ] = None,
    max_turns: Annotated[int, typer.Option(min=20, max=20_000, help="To read, from the newest calls.")] = 600,
    user_channel: UserChannelOption = None,
    corrections: CorrectionsOption = None,
    storage: Annotated[str | None, typer.Option(metavar="PLACE", help="A DVC remote for those turns.")] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit the thresholds for ending a turn to your calls, with no training, and register the result as challenger.

    Exits with 1 if it fails its gate.
    """
    require_extra("train", "turncue calibrate")
    if wait is not None and cutoffs is not None:
        raise TurncueError("give --wait or --cutoffs, since each decides the other")
    if wait is not None and not _WAITS_S[0] <= wait <= _WAITS_S[1]:
        raise TurncueError(f"--wait is in seconds, from {_WAITS_S[0]} to {_WAITS_S[1]}")
    share = None if cutoffs is None else _share(cutoffs)
    from turncue.corpus.rules import DataConfig
    from turncue.evaluation.fitting import Target
    from turncue_flows.recipes.calibrating import calibrate_model

    config = DataConfig.model_validate({"paths": data, "user_channel": user_channel, "corrections": corrections})
    with redirect_stdout(sys.stderr):  # whatever a library prints is not the result
        result = calibrate_model(
            model or BUNDLED, config, Target(wait, share), max_turns, Workdir.choose(workdir), storage
        )
    print(verdicts.calibration_text(result), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json.dumps(result))
    raise typer.Exit(not result["succeeded"])


def _share(text: str) -> float:
    try:
        share = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        share = 0
    if not _CUTOFFS[0] <= share <= _CUTOFFS[1]:
        raise TurncueError(f"--cutoffs is a share from {_CUTOFFS[0]} to {_CUTOFFS[1]}, written as 0.1 or 10%")
    return share
