"""People's verdicts on their turns, and those turns in the gate set."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from turncue.corpus.corrections import Correction, CorrectionFile
from turncue.corpus.forgotten import COLUMNS
from turncue_flows.forgetting.rows import Step, Subjects, counted
from turncue_flows.storage.places import Place


def correction_steps(folder: Place, name: str, subjects: Subjects) -> Iterator[Step]:
    def is_theirs(correction: Correction) -> bool:
        return subjects.own(correction.model_dump(include=set(COLUMNS)))

    def remove() -> None:
        with _on_this_machine(folder, name) as file:
            file.remove(is_theirs)
            if not folder.is_local:
                folder.write(name, file.path.read_bytes())

    gate_set = folder / CorrectionFile(Path(name)).gate_set.name
    if turns := subjects.holding_them(gate_set, gate_set.names()):
        yield Step(f"delete {counted(len(turns), 'turn')} in {gate_set}", partial(gate_set.delete, turns))
    if folder.has(name):
        with _on_this_machine(folder, name) as file:
            count = sum(map(is_theirs, file.read()))
        if count:
            yield Step(f"remove {counted(count, 'correction')} from {folder.path_of(name)}", remove)


@contextmanager
def _on_this_machine(folder: Place, name: str) -> Iterator[CorrectionFile]:
    """A local file is used where it is, under the lock that `turncue review` takes."""
    if folder.is_local:
        yield CorrectionFile(Path(folder.path_of(name)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        (copy := Path(scratch, name)).write_bytes(folder.read(name))
        yield CorrectionFile(copy)
