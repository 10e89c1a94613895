"""Commands that find a captured call, and replay it."""

import json
import os
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from turncue.core.errors import TurncueError
from turncue.core.ids import key_of_given
from turncue.core.runtime import has_extra, require_extra
from turncue.streaming.events import TROUBLES
from turncue_flows.cli import call_text
from turncue_flows.cli.options import CaptureOption, JsonOption, WorkdirOption
from turncue_flows.core import console
from turncue_flows.storage.workdir import Workdir

if TYPE_CHECKING:
    from turncue_flows.storage.places import Place

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

app = typer.Typer()


@app.command(short_help="List captured calls.", epilog="Example: turncue calls --since 2h --trouble cutoff")
def calls(
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2h, 3d or 2027-01-31T09:00, in UTC.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only calls that began before this.")] = None,
    call: Annotated[str | None, typer.Option(metavar="ID", help="A call_id.")] = None,
    caller: Annotated[str | None, typer.Option(metavar="ID", help="A caller_id.")] = None,
    trouble: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help=f"any, {', '.join(TROUBLES)}. Repeatable.")
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="The most to show. 0 shows all.")] = 50,
    capture: CaptureOption = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the calls that a server has captured, the newest first."""
    _require_capture_reader("turncue calls")
    from turncue_flows.calls import finding
    from turncue_flows.core.threads import on_threads

    query = finding.Query(
        since=0 if since is None else _moment(since),
        until=float("inf") if until is None else _moment(until),
        call_key=None if call is None else key_of_given("call", call),
        caller_key=None if caller is None else key_of_given("caller", caller),
        troubles=_troubles(trouble or []),
    )
    found = finding.find_calls(_places(capture, workdir), query)
    shown = on_threads(finding.summary_of, found[: limit or None])
    if shown:
        print("\n".join(map(json.dumps, shown)) if as_json else call_text.calls_table(shown))
    if len(shown) < len(found) or not found:
        console.say(
            f"the newest {len(shown)} of {len(found):,} calls; --limit shows more" if found else "no such calls"
        )


@app.command(short_help="Replay a captured call.", epilog="Example: turncue replay CA5f3e --plot call.png")
def replay(
    call: Annotated[str, typer.Argument(help="A call_id, or a captured file.")],
    model: Annotated[
        str | None, typer.Option(metavar="REF", help="Show what this one would have done. Default: the live model.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it, as .png, .svg or .pdf.")] = None,
    capture: CaptureOption = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a captured call's live decisions, and run its audio and commands through a model again."""
    _require_capture_reader("turncue replay")
    from turncue_flows.calls import finding, replaying
    from turncue_flows.cli.recordings import Exports

    Workdir.choose(workdir)
    Exports(plot, None).check([Path(call).absolute()])
    if call.endswith(".flac") and os.path.isfile(call):  # noqa: PTH113 - an id may be no valid path
        files = [finding.CapturedFile.at(Path(call))]
    elif found := finding.find_calls(_places(capture, workdir), finding.Query(call_key=key_of_given("call", call))):
        files = found[0]
    else:
        raise TurncueError(f"no captured call has the id {call_text.printable(call)}; turncue calls lists them")
    for number, file in enumerate(sorted(files, key=finding.started_at), start=1):
        done = replaying.replay(file, model)
        heading = finding.heading_of(file, done.capture)
        print(json.dumps(heading | done.to_dict()) if as_json else call_text.replay_text(heading, done))
        if plot:
            path = plot if number == 1 else plot.with_stem(f"{plot.stem}-{number}")
            done.save_plot(path, call_text.replay_title(heading) + (f", replayed by {model}" if model else ""))


def _require_capture_reader(purpose: str) -> None:
    if not has_extra("train"):
        require_extra("serve", purpose)


def _places(given: list[str] | None, workdir: Path | None) -> list["Place"]:
    from turncue_flows.calls.finding import capture_places

    if not (places := capture_places(given or [], folder := Workdir.choose(workdir))):
        raise TurncueError(f"no server has captured calls from {folder.root}; pass --capture PLACE, or --workdir")
    return places


def _troubles(given: list[str]) -> list[str]:
    kinds = [kind.strip().lower() for text in given for kind in text.split(",")]
    if unknown := set(kinds) - {"any", *TROUBLES}:
        raise TurncueError(f"{min(unknown)!r} is no kind of trouble; they are any, {', '.join(TROUBLES)}")
    return list(TROUBLES) if "any" in kinds else kinds


def _moment(text: str) -> float:
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", cleaned := text.strip().lower()):
        return max(0, time.time() - float(ago[1]) * _UNITS_S[ago[2]])
    try:
        moment = datetime.fromisoformat(cleaned.removesuffix("utc").strip().upper())
    except ValueError:
        raise TurncueError(f"{text!r} is not a time; write 30m, 2h, 3d, 2027-01-31 or 2027-01-31T09:00+01:00") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
