"""The `turncue` command. Each command imports what it needs, so that the base install can start it."""

import os
import signal
import sys

import typer

from turncue.core.errors import ModelFailure, TurncueError
from turncue_flows.cli import (
    benchmarking,
    calibrating,
    calls,
    detecting,
    dvc,
    evaluating,
    forgetting,
    holding,
    operating,
    reviewing,
    tape,
    training,
)
from turncue_flows.core import console
from turncue_flows.core.privacy import stop_usage_reports
from turncue_flows.storage.full_disk import full_disk_line, says_disk_is_full

app = typer.Typer(
    help="A streaming turn detector for voice agents, and the platform that retrains and ships it.",
    epilog="Start with: turncue detect call.wav, or turncue serve for a page to speak to.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(detecting.app)
app.add_typer(evaluating.app)
app.add_typer(benchmarking.app)
app.add_typer(training.app)
app.add_typer(calibrating.app)
app.add_typer(reviewing.app)
app.add_typer(dvc.app)
app.add_typer(operating.app)
app.add_typer(holding.app)
app.add_typer(calls.app)
app.add_typer(forgetting.app)
app.add_typer(tape.app)


def main() -> None:
    stop_usage_reports()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # For the workers that a command starts. Their matrices are too small to gain from threads, which would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Either signal unwinds the command, which stops what it started.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        app()
    except Exception as error:
        line = full_disk_line(error)
        if not (line or isinstance(error, TurncueError | ModelFailure | OSError) or says_disk_is_full(error)):
            raise
        console.say(f"turncue: {line or error}")
        sys.exit(1)
