"""What a stage is, and how one whose inputs and code have not changed is skipped."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from filelock import FileLock

from turncue.training.records import File
from turncue_flows.recipes.pipeline.code_digest import code_digest
from turncue_flows.recipes.recipe import OfKind
from turncue_flows.storage.records import MADE_FROM, Summary, fingerprint, write_json

if TYPE_CHECKING:
    from turncue_flows.recipes.pipeline.run import Run

RECORD = "stage.json"
DATASET, POINTER = "dataset", "dataset.dvc"  # what the stage `version` leaves


@dataclass(frozen=True)
class Result:
    folder: Path
    key: str  # all that later stages depend on
    summary: Summary
    skipped: bool


@dataclass(frozen=True)
class Context(Generic[OfKind]):
    run: "Run[OfKind]"
    name: str
    inputs: Mapping[str, Result]
    folder: Path

    def files(self, stage: str, pattern: str) -> list[Path]:
        """An earlier stage's. They are on this machine only if the stage `reads` them."""
        path = self.inputs[stage].folder / pattern
        return self.run.mirror.glob(path.parent, path.name)

    def streamed(self, files: Sequence[Path]) -> list[File]:
        """Those files, to be read wherever they are stored."""
        folders = {folder: self.run.mirror.streamed(folder) for folder in {file.parent for file in files}}
        return [folders[file.parent] / file.name for file in files]


@dataclass(frozen=True)
class Stage(Generic[OfKind]):
    name: str
    _: KW_ONLY
    needs: tuple[str, ...]
    settings: Callable[["Run[OfKind]"], Any]  # all that its output depends on, besides those and its code
    work: Callable[[Context[OfKind]], Summary]
    describe: Callable[[Summary], str]
    applies: Callable[["Run[OfKind]"], bool] = lambda _: True
    key: Callable[[Summary], str] | None = None  # for an output that is known by its content
    # The files that `work` itself opens, as "stage/pattern". A task names its own, which go only to its worker.
    reads: Iterable[str] = ()

    def ensure(
        self,
        run: "Run[OfKind]",
        earlier: Mapping[str, Result],
        before_work: Callable[[Context[OfKind]], None] | None = None,
    ) -> Result:
        """The folder is named after the inputs, so unfinished work is found again, and finished work is kept."""
        inputs = {name: earlier[name] for name in self.needs if name in earlier}
        keys = {name: done.key for name, done in inputs.items()}
        mark = fingerprint([version("turncue"), code_digest(self.work, type(run)), self.settings(run), keys])
        folder = run.workdir.stages / f"{self.name}-{mark}"
        folder.mkdir(parents=True, exist_ok=True)
        record = folder / RECORD
        with FileLock(folder / "lock"):
            if not record.exists():
                run.mirror.pull(record)
            if not (skipped := record.exists()):
                if "version" in earlier:
                    write_json(folder / MADE_FROM, earlier["version"].key)
                context = Context(run, self.name, inputs, folder)
                if before_work:
                    before_work(context)
                fetch(run, self.reads)
                write_json(record, self.work(context))
            record.touch()  # says when the stage was last used
            run.mirror.push_missing(folder, but=RECORD)
            run.mirror.push(record)
        summary = json.loads(record.read_text("utf-8"))
        return Result(folder, self.key(summary) if self.key else mark, summary, skipped)


def fetch(run: "Run[Any]", reads: Iterable[str]) -> None:
    """Brings files of finished stages to this machine. A stage that is not part of the recipe has none."""
    for stage, pattern in (read.split("/", 1) for read in reads):
        if stage in run.results:
            run.mirror.pull(run.results[stage].folder, pattern=pattern)
