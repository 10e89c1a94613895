"""`turncue forget`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from turncue.core.errors import TurncueError
from turncue.core.ids import key_of_given
from turncue.core.runtime import require_extra
from turncue_flows.cli.call_text import printable
from turncue_flows.cli.options import JsonOption, WorkdirOption
from turncue_flows.core import console
from turncue_flows.storage.workdir import Workdir

if TYPE_CHECKING:
    from turncue_flows.forgetting.plan import Plan

app = typer.Typer()


@app.command(short_help="Delete a caller's or a call's audio.", epilog="Example: turncue forget --caller +15550100")
def forget(
    caller: Annotated[list[str] | None, typer.Option(metavar="ID", help="A caller_id or speaker. Repeatable.")] = None,
    call: Annotated[list[str] | None, typer.Option(metavar="ID", help="A call_id or recording. Repeatable.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do it without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    capture: Annotated[list[str] | None, typer.Option(metavar="PLACE", help="More captured calls.")] = None,
    storage: Annotated[list[str] | None, typer.Option(metavar="PLACE", help="Another DVC remote.")] = None,
    report: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A report of your own, or a folder.")
    ] = None,
    corrections: Annotated[list[str] | None, typer.Option(metavar="FILE", help="More corrections.")] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a caller or a call from captures, caches, datasets, reports and corrections, for good.

    Shows the plan first, with the models that were trained on them. After a crash, run the same command.
    """
    keys = {*(key_of_given("caller", one) for one in caller or []), *(key_of_given("call", one) for one in call or [])}
    if not keys:
        raise TurncueError("say whom to forget, with --caller ID or --call ID")
    require_extra("train", "turncue forget")
    from turncue_flows import registry
    from turncue_flows.forgetting.plan import Elsewhere, make_plan

    folder = Workdir.choose(workdir)
    elsewhere = Elsewhere(capture or [], storage or [], report or [], corrections or [])
    with registry.errors_about("nothing was changed"):
        plan = make_plan(frozenset(keys), folder, elsewhere)
    print(_plan_text(plan), file=sys.stderr if as_json else sys.stdout, flush=True)
    is_agreed = not dry_run and (yes or not plan.steps or (sys.stdin.isatty() and typer.confirm("Do it?", err=True)))
    if is_agreed:
        folder.create()
        with registry.errors_about("stopped, and the same command will go on"):
            for step in plan.steps:
                step.do()
    if as_json:
        steps, models = [step.what for step in plan.steps], [model._asdict() for model in plan.models]
        found = {"steps": steps, "models": models, "searched": plan.searched, "warnings": plan.warnings}
        print(json.dumps({"done": is_agreed} | found))
    console.say(
        "Done." if is_agreed else "Nothing was changed. To do this, add --yes" + " and drop --dry-run" * dry_run
    )
    raise typer.Exit(not (is_agreed or dry_run))


def _plan_text(plan: "Plan") -> str:
    lines = [f"Searched {', '.join(plan.searched)}."]
    if not plan.removals:
        lines.append("None of their audio is there.")
    if plan.steps:
        lines += ["This will, for good:", *(f"  {step.what}" for step in plan.steps)]
    if plan.models:
        lines.append("These models stay as they are. Retrain any that must not have learned from them:")
        for model in plan.models:
            lines.append(f"  {model.model}{''.join(f' @{alias}' for alias in model.aliases)}: {model.how}")
    return "\n".join(map(printable, [*lines, *(f"Note: {warning}" for warning in plan.warnings)]))
