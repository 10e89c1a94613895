"""The scenes of tests/frameworks in a real Pipecat bot, with turncue and with Pipecat's Silero and Smart Turn.

Run it with .venv-frameworks/bin/python, which `make test` builds. It prints a Markdown table, and fails if turncue
fails a scene that the defaults pass. Scenes that need TURNCUE_TEST_DATA are left out without it.
"""

import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from loguru import logger


def verdict(outcome: Any) -> str:
    """In a scene with one reply, with the wait for it from the caller's last words."""
    if isinstance(outcome, BaseException):
        return "fails"
    return f"passes, {outcome.wait_s:.1f} s" if hasattr(outcome, "wait_s") else "passes"


def main(
    only: Annotated[str, typer.Option(help="Plays the scenes whose names contain this.")] = "",
    at_once: Annotated[int, typer.Option(help="Fewer give truer waits on a small machine.")] = 8,
) -> None:
    logger.remove()
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests/frameworks"))
    bot, own, shared, runner = map(import_module, ("in_pipecat", "pipecat_scenes", "scenes", "runner"))
    # Those at other rates belie the pipeline's own, which Silero goes by.
    scenes = [bot.scene(script) for script in shared.SCENES if "_at_" not in script.__name__]
    scenes = [scene for scene in (*scenes, *own.SCENES) if only in scene.name]
    ours, theirs = (runner.play_all(scenes, at_once, turns=turns) for turns in (bot.with_turncue, bot.with_defaults))
    played = [scene for scene in scenes if not isinstance(ours[scene], runner.pytest.skip.Exception)]
    print("| Scene | turncue | Pipecat's defaults |\n|---|---|---|")
    for scene in played:
        print(f"| {scene.name.replace('_', ' ').capitalize()} | {verdict(ours[scene])} | {verdict(theirs[scene])} |")
    for scene in played:
        if isinstance(failure := ours[scene], BaseException):
            traceback.print_exception(failure)
    if any(verdict(ours[scene]) == "fails" != verdict(theirs[scene]) for scene in played):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
