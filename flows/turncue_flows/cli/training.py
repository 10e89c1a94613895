"""Commands that make a model, or data for one."""

import atexit
import gc
import json
import sys
from collections import Counter
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from turncue.core.errors import TurncueError
from turncue.core.runtime import require_extra
from turncue_flows.cli import tables, verdicts
from turncue_flows.cli.options import JsonOption, SetOption, SplitOption, WorkdirOption
from turncue_flows.core import console
from turncue_flows.storage.workdir import Workdir

_OBJECTS_PER_COLLECTION = 50_000

DataOption = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="A folder, manifest or Parquet file, here or in S3.")
]

app = typer.Typer()


def prepare_to_run(command: str) -> None:
    require_extra("train", command)
    # The libraries make millions of objects that never die, and Python would spend seconds looking them over.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)


@app.command(epilog="Example: turncue run --data calls/ --set train.epochs=4")
def run(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or a name from `turncue recipes`.")] = "quickstart",
    data: DataOption = None,
    overrides: SetOption = None,
    until: Annotated[str, typer.Option(metavar="STAGE", help="Stop after this stage.")] = "canary",
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
    job_hours: Annotated[
        float | None,
        typer.Option(min=0, metavar="HOURS", help="In a KubeRay job: the time for all its tries. See docs/operate.md."),
    ] = None,
) -> None:
    """Train, evaluate, register and ship a model. Stages whose inputs have not changed are skipped.

    Exits with 1 if the model fails its gate, or is turned down.
    """
    prepare_to_run("turncue run")
    from turncue_flows.recipes.recipe import load_recipe

    folder, chosen = Workdir.choose(workdir), load_recipe(recipe, overrides or [], data or [])
    from turncue_flows.compute import ray_job
    from turncue_flows.recipes.pipeline.flow import run_recipe
    from turncue_flows.storage.mirror import Mirror

    with nullcontext() if job_hours is None else ray_job.one_try(job_hours, Mirror.of(folder.root, chosen.storage)):
        with redirect_stdout(sys.stderr):  # whatever a library prints is not the result
            result = run_recipe(chosen, folder, until)
        if "bundle" in result:
            lines = verdicts.run_text(result, chosen.kind, getattr(chosen, "start_from", None))
            print(lines, file=sys.stderr if as_json else sys.stdout)
        if as_json:
            print(json.dumps(result))
        if not result.get("succeeded", True):
            raise typer.Exit(1) if job_hours is None else ray_job.Hopeless("the model was turned down")


@app.command(epilog="Example: turncue recipes")
def recipes() -> None:
    """List the built-in recipes."""
    require_extra("train", "turncue recipes")
    from turncue_flows.recipes.recipe import built_in, load_recipe

    for name in built_in():
        print(f"{name:<27} {load_recipe(name).description}")


@app.command(short_help="Train, register and serve a small model.", epilog="Example: turncue demo --workdir demo/")
def demo(workdir: WorkdirOption = None) -> None:
    """Run every stage on the sample corpus, serve the result, and stream a turn through it."""
    for extra in ("train", "serve"):
        require_extra(extra, "turncue demo")
    from turncue_flows.cli.demo import run_demo

    for event in run_demo(Workdir.choose(workdir)):
        print(tables.event_line(event), flush=True)


@app.command(
    short_help="Write a corpus of synthetic turns.",
    epilog="Example: turncue synth corpus/ en_US-john-medium en_US-ljspeech-medium --minutes 30",
)
def synth(
    folder: Path,
    voices: Annotated[list[str], typer.Argument(metavar="VOICE", help="Piper voice names, or Kokoro .bin files.")],
    text: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="What to say. Repeatable.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="KIND", help="Such as dictation. Repeatable.")] = None,
    minutes: Annotated[float, typer.Option(min=0.1, max=600_000)] = 20,
    seed: int = 0,
    workdir: WorkdirOption = None,
) -> None:
    """Write a corpus of synthetic turns, with hesitations, dictation, short answers and backchannels."""
    require_extra("synth", "turncue synth")
    from turncue_flows.recipes.synthesis import write_corpus

    home = Workdir.choose(workdir)
    rows = write_corpus(folder, voices, texts=text or [], kinds=only or [], minutes=minutes, seed=seed, workdir=home)
    print(f"{rows} rows in {folder}")


@app.command(
    short_help="Write a test set of overlaps.", epilog="Example: turncue assemble overlaps/ turns/ noises/ --split test"
)
def assemble(
    folder: Path,
    data: Annotated[list[Path], typer.Argument(metavar="DATA", help="Turns, backchannels, noises and rooms.")],
    split: SplitOption = None,
    cases: Annotated[int, typer.Option(min=1, max=100_000, help="Of each kind.")] = 200,
    after_a_turn: Annotated[float, typer.Option(min=0, max=1, help="The share of overlaps that follow one.")] = 0.5,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Write requests, backchannels, noise, echo and side talk over the agent, in folders that `turncue eval` reads."""
    require_extra("train", "turncue assemble")
    from turncue.corpus.rules import DataConfig
    from turncue.evaluation import overlap_set
    from turncue.evaluation.scenarios import write_case
    from turncue.evaluation.scoring import labelled_rows

    if folder.exists() and any(folder.iterdir()):
        raise TurncueError(f"{folder}: is not empty")
    with console.progress("assemble", "batches") as advance:
        rows = overlap_set.sampled(labelled_rows(data, DataConfig(), split, console.notice, advance))
    kinds = Counter[str]()
    for case in overlap_set.assemble(rows, cases, seed, after_a_turn):
        write_case(case, folder)
        kinds[case.kind] += 1
    if not kinds:
        raise TurncueError("the data has no finished turns, backchannels or noises")
    print(f"{folder}: {', '.join(f'{count} {kind}' for kind, count in kinds.items())}")
