"""`turncue dvc`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from turncue.core.runtime import require_extra
from turncue_flows.cli import verdicts
from turncue_flows.cli.options import SetOption
from turncue_flows.cli.training import DataOption, prepare_to_run
from turncue_flows.core import console
from turncue_flows.storage import workdir as workdirs
from turncue_flows.storage.workdir import Workdir

app, dvc_app = typer.Typer(), typer.Typer(help="Run a recipe as a DVC pipeline.", no_args_is_help=True)
app.add_typer(dvc_app, name="dvc")


def _workdir() -> Workdir:
    """One for all of a repository's pipelines, and for the experiments that DVC runs in a copy of it."""
    from turncue_flows.recipes.dvc_pipeline.generating import repository

    if workdirs.VARIABLE in os.environ:
        return Workdir.choose()
    return Workdir.choose(repository(Path(os.environ.get("DVC_ROOT", ".")).absolute()) / workdirs.DEFAULT)


@dvc_app.command(epilog="Example: turncue dvc generate quickstart --data calls/")
def generate(
    recipe: Annotated[str | None, typer.Argument(help="Default: the params.yaml here, or else quickstart.")] = None,
    data: DataOption = None,
    overrides: SetOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace both files, whatever they hold.")] = False,
) -> None:
    """Write dvc.yaml and params.yaml for a recipe, in the current folder."""
    require_extra("train", "turncue dvc")
    from turncue_flows.recipes.dvc_pipeline import generating
    from turncue_flows.recipes.recipe import load_recipe

    name = recipe or (str(generating.PARAMS) if generating.PARAMS.exists() else "quickstart")
    chosen, is_from_params = load_recipe(name, overrides or [], data or []), Path(name) == generating.PARAMS
    stages = generating.generate(chosen, _workdir(), is_from_params, force)
    print(f"{generating.PIPELINE} has the stages {', '.join(stages)}. Run them with: dvc repro")


@dvc_app.command(epilog="Example: turncue dvc stage train")
def stage(name: Annotated[str, typer.Argument(metavar="STAGE")]) -> None:
    """Run the params.yaml here up to a stage, and write that stage's outputs. It is what dvc.yaml calls."""
    prepare_to_run("turncue dvc")
    from turncue_flows.recipes.dvc_pipeline import generating, outputs
    from turncue_flows.recipes.pipeline.flow import CANARY, REGISTER, run_recipe
    from turncue_flows.recipes.recipe import load_recipe

    recipe, workdir = load_recipe(str(generating.PARAMS), ["ship=false"]), _workdir()
    generating.check_kept_from_git(recipe)
    if missing := generating.unwatched(recipe, workdir, name):
        console.say(f"turncue: dvc.yaml does not watch {', '.join(missing)} for {name}; run turncue dvc generate")
    if name not in (REGISTER, CANARY):
        run_recipe(recipe, workdir, name, partial(outputs.write_outputs, name))
        return
    # A model that fails its gate is still a result to compare, which DVC would discard after a failed command.
    outputs.write_registered(result := run_recipe(recipe, workdir, name))
    print(verdicts.run_text(result, recipe.kind, getattr(recipe, "start_from", None)))
