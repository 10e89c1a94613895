"""What a run tells the person who is watching, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turncue.corpus.notices import Notice

_LOG_EVERY_S = 30


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def notice(about: "Notice") -> None:
    say(f"turncue: {about.row}: {about.cause}")


@contextmanager
def progress(title: str, unit: str = "") -> Iterator[Callable[..., None]]:
    """Yields `advance(done, total, note=unit)`: a bar on a terminal, and an occasional line in a log."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def log(done: int, total: int, note: str = unit) -> None:
            nonlocal last
            if time.monotonic() - last >= _LOG_EVERY_S:
                last = time.monotonic()
                say(f"{title:<9} {done}/{total} {note}")

        yield log
        return

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[note]}"))
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(f"{title:<9}", total=None, note="")
        yield lambda done, total, note=unit: bar.update(task, completed=done, total=total, note=note)
