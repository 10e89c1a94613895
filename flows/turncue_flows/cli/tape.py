"""Commands for the dialogue tape."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from turncue.core.errors import TurncueError
from turncue.core.runtime import require_extra
from turncue_flows.cli import tables
from turncue_flows.cli.options import JsonOption, SetOption, WorkdirOption
from turncue_flows.core import console
from turncue_flows.storage.workdir import Workdir

if TYPE_CHECKING:
    from turncue.tape.runtime.policy import TapeModel

app = typer.Typer()
tape_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(tape_app, name="tape", help="Show dialogue tapes, or score a tape model.")

_CHAMPION = "models:/turncue-tape@champion"
TapeOption = Annotated[str, typer.Option(metavar="REF", help="A tape model: a bundle folder or a URI.")]


def _file_option(meaning: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="FILE", help=meaning)


@tape_app.command(epilog="Example: turncue tape show transcripts/ --call sw2005")
def show(
    data: Annotated[list[Path], typer.Argument(metavar="DATA", help="Anything that a tape recipe reads.")],
    call: Annotated[str | None, typer.Option(metavar="ID", help="By default, the first.")] = None,
    overrides: SetOption = None,
) -> None:
    """Print a call's events and its tape."""
    require_extra("train", "turncue tape")
    from turncue.tape.data.reading import shown_dialogue
    from turncue.tape.data.sources import find_parts
    from turncue_flows.recipes.recipe import load_recipe

    recipe = load_recipe("tape-small", overrides or [])
    parts = find_parts(data, recipe.data, console.notice)
    print(shown_dialogue(parts, call, recipe.calls, recipe.speech, recipe.tape.perception))


@tape_app.command(
    "eval", epilog="Example: turncue tape eval calls/ --interrupted denials.jsonl --set url=http://localhost:8000/v1"
)
def evaluate(
    data: Annotated[list[Path] | None, typer.Argument(metavar="[DATA]", help="Held-out calls and chats.")] = None,
    model: TapeOption = _CHAMPION,
    interrupts: Annotated[Path | None, _file_option("Chats whose last user turn holds an error.")] = None,
    interrupted: Annotated[Path | None, _file_option("Chats whose last user turn interrupts.")] = None,
    questions: Annotated[Path | None, _file_option("Multiple-choice questions, spoken or written.")] = None,
    spoken: Annotated[
        list[Path] | None, _file_option("A spoken question, to time the first audio. Repeatable.")
    ] = None,
    duplex: Annotated[
        list[Path] | None,
        typer.Option(metavar="FOLDER", help="Full-Duplex-Bench cases, as from turncue assemble. Repeatable."),
    ] = None,
    instant: Annotated[
        bool, typer.Option("--instant", help="With --duplex, stop the clock while models work.")
    ] = False,
    user_channel: Annotated[int | None, typer.Option(min=0, help="In two-channel --duplex cases.")] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="The judge's settings.")
    ] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a tape model on your files."""
    require_extra("synth" if spoken or duplex else "train", "turncue tape eval")
    if not (data or interrupts or interrupted or questions or spoken or duplex):
        raise TurncueError("give calls and chats, or --interrupts, --interrupted, --questions, --spoken or --duplex")
    from turncue.evaluation.scenarios import case_folders
    from turncue.llm.config import JudgeConfig
    from turncue.llm.judge import Judge
    from turncue.tape.evaluation import protocols, scoring
    from turncue.tape.runtime import talking
    from turncue.tape.runtime.policy import TapeModel, TapePolicy
    from turncue.tape.runtime.readers import load_reader
    from turncue_flows.core.overrides import validated, with_overrides

    if empty := [folder for folder in duplex or [] if not case_folders([folder])]:
        raise TurncueError(f"{empty[0]}: holds no cases, which are laid out as SUBSET/ID/input.wav")
    judge = Judge(validated(JudgeConfig, with_overrides({}, overrides or [])), Workdir.choose(workdir).judge_cache)
    loaded = TapeModel(model)
    speech = loaded.manifest.speech
    greedy, found = TapePolicy(loaded, speech.model_copy(update={"temperature": 0})), dict[str, object]()
    if data:
        found |= scoring.score_files(loaded, data, console.notice)
    if interrupts:
        found["machine_interrupts_user"] = protocols.machine_interrupts_user(greedy, judge, interrupts)
    if interrupted:
        found["user_interrupts_machine"] = protocols.user_interrupts_machine(greedy, judge, interrupted)
    if questions:
        reader = partial(load_reader, speech, greedy.perception)
        found["multiple_choice"] = protocols.multiple_choice(greedy, reader, questions)
    if spoken:
        found["first_audio"] = talking.first_audio(loaded, spoken)
    if duplex:
        found |= _speaking_report(loaded, case_folders(duplex), instant, user_channel)
    print(json.dumps(found) if as_json else tables.tape_text(found))


def _speaking_report(
    model: "TapeModel", folders: list[Path], instant: bool, user_channel: int | None
) -> dict[str, Any]:
    from turncue.evaluation.scenarios import Case, read_cases
    from turncue.tape.evaluation.speaking import play_case, speaking_report
    from turncue.tape.runtime.conversation import Conversation

    outcomes = []
    with console.progress("eval") as advance:
        for done, folder in enumerate(folders):
            advance(done, len(folders), "cases")
            converse = partial(Conversation.of, model, model.manifest.speech, seed=done)
            for case in read_cases(folder, user_channel):
                if isinstance(case, Case):
                    outcomes.append(play_case(case, converse, instant))
                else:
                    console.notice(case)
    if not outcomes:
        raise TurncueError("the data has no cases to score")
    return speaking_report(outcomes)


@app.command(
    short_help="Hold a conversation with a tape model.", epilog="Example: turncue talk question.wav --out reply.wav"
)
def talk(
    file: Annotated[Path, typer.Argument(readable=False, help="The user's side.")],
    model: TapeOption = _CHAMPION,
    out: Annotated[Path | None, _file_option("A .wav or .flac file. Default: FILE-talk.wav, here.")] = None,
    channel: Annotated[int | None, typer.Option(min=0, help="Hear one channel, from 0, not their mix.")] = None,
    instant: Annotated[bool, typer.Option("--instant", help="Stop the clock while the models work.")] = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    overrides: SetOption = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play a recording to a tape model in real time. Write both sides as two channels, and the tape beside them."""
    require_extra("synth", "turncue talk")
    from turncue.tape.config import SpeechConfig
    from turncue.tape.runtime import talking
    from turncue.tape.runtime.policy import TapeModel
    from turncue_flows.core.overrides import validated, with_overrides

    Workdir.choose(workdir)
    talking.check_files(file, out := out or Path(f"{file.stem}-talk.wav"))
    loaded = TapeModel(model)
    speech = validated(SpeechConfig, with_overrides(loaded.manifest.speech.model_dump(), overrides or []))

    def tell(message: dict[str, object]) -> None:
        print(json.dumps(message) if as_json else tables.message_line(message), flush=True)

    tape = talking.talk(loaded, speech, file, out, tell, channel=channel, instant=instant, seed=seed)
    console.say(f"wrote {out} and {tape}")
