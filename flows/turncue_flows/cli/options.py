"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from turncue.bundle.policy import Eagerness

ModelOption = Annotated[
    str | None,
    typer.Option(metavar="REF", help="A bundle folder, an s3:// URI or models:/turncue@champion. Default: bundled."),
]
WorkdirOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Holds data and registry. Default: .turncue")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EagernessOption = Annotated[
    Eagerness, typer.Option(case_sensitive=False, help="Higher answers sooner, and cuts in more.")
]
SplitOption = Annotated[Literal["train", "dev", "test"] | None, typer.Option(help="Leave out rows of other splits.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
]
CorrectionsOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Verdicts from turncue review. Default: the workdir's.")
]
DataArgument = Annotated[list[str], typer.Argument(metavar="DATA", help="What `run --data` takes.")]
UserChannelOption = Annotated[
    int | None, typer.Option(min=0, max=1, help="In a two-channel call, the user's: 0 is left, 1 is right.")
]
CaptureOption = Annotated[
    list[str] | None,
    typer.Option(metavar="PLACE", help="Where calls are kept. Repeatable. Default: where this workdir's servers do."),
]
