"""What runs keep between them. All of it can be made or fetched again, so it is deleted and not rewritten."""

import json
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from turncue.core.errors import TurncueError
from turncue.corpus.captures import SUFFIX, CaptureName
from turncue_flows.forgetting.rows import Step, Subjects, counted
from turncue_flows.storage.places import Place
from turncue_flows.storage.records import MADE_FROM

# Their files mix many rows' audio, features or words, and no longer say whose.
_MIXING_STAGES = ("scenes-", "features-", "examples-", "punctuator-", "windows-")


def refuse_during_a_run(stages: Path) -> None:
    """It would write the rows back, and go on to train on them."""
    for lock in stages.glob("*/lock"):
        try:
            with FileLock(lock, timeout=0):
                pass
        except Timeout:
            raise TurncueError(f"a run is working in {lock.parent}; stop it, or wait for it to end") from None


def stage_steps(stages: Place, subjects: Subjects, changed_datasets: Collection[str]) -> Iterator[Step]:
    by_stage = defaultdict(list)
    for name in stages.names():
        by_stage[name.split("/")[0]].append(name)

    def is_made_from_them(stage: str) -> bool:
        if not (changed_datasets and stage.startswith(_MIXING_STAGES)):
            return False
        note = f"{stage}/{MADE_FROM}"
        return note not in by_stage[stage] or json.loads(stages.read(note)) in changed_datasets

    shards = [name for names in by_stage.values() for name in names if name.endswith(".parquet")]
    holding = {name.split("/")[0] for name in subjects.holding_them(stages, shards)}
    if unwanted := {stage: names for stage, names in by_stage.items() if stage in holding or is_made_from_them(stage)}:
        yield Step(f"delete {counted(len(unwanted), 'cached stage')} in {stages}", partial(_remove, stages, unwanted))


def _remove(stages: Place, unwanted: dict[str, list[str]]) -> None:
    """A stage's record and receipts go first, so that one which is half removed never looks finished."""
    for stage, names in unwanted.items():
        stages.delete([name for name in names if name.endswith(".json")])
        if stages.is_local:
            shutil.rmtree(stages.path_of(stage))
        else:
            stages.delete(names)


def input_steps(inputs: Place, subjects: Subjects) -> Iterator[Step]:
    """The workdir's copies of data in S3."""
    recordings = {row.recording for row in subjects.rows if row.recording}
    endings = tuple(f"/{recording.rpartition('#call-')[0] or recording}" for recording in recordings)

    def is_theirs(name: str) -> bool:
        if name.endswith(SUFFIX) and (capture := CaptureName.parse(name)):
            return bool(capture.keys & subjects.keys)
        if name.endswith(".parquet"):
            with inputs.open(name) as file:
                return bool(subjects.places_in(file))
        return name.endswith(endings) or subjects.own({"recording": name})

    if names := list(filter(is_theirs, inputs.names())):
        yield Step(f"delete {counted(len(names), 'fetched file')} in {inputs}", partial(inputs.delete, names))
