"""What forgetting someone takes. A plan is made afresh from what is there, so a crash needs no record."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from turncue.core.errors import TurncueError
from turncue.corpus.captures import CaptureName
from turncue.corpus.forgotten import MARKS
from turncue.corpus.notices import first_few
from turncue_flows import registry
from turncue_flows.calls.finding import capture_places, captured_files
from turncue_flows.forgetting import caches, models, reports
from turncue_flows.forgetting.corrections import correction_steps
from turncue_flows.forgetting.datasets import Datasets, checkout_steps
from turncue_flows.forgetting.rows import Step, Subjects, counted
from turncue_flows.registry import Version
from turncue_flows.storage import versioning
from turncue_flows.storage.mirror import INPUTS, Mirror
from turncue_flows.storage.places import Place
from turncue_flows.storage.workdir import Workdir


class Elsewhere(NamedTuple):
    """Places that neither the workdir nor the registry knows of."""

    captures: Sequence[str] = ()
    storages: Sequence[str] = ()
    reports: Sequence[Path] = ()
    corrections: Sequence[str] = ()


@dataclass
class Plan:
    marks: list[Step]  # which keep them out from now on
    removals: list[Step]
    models: list[models.AffectedModel]
    searched: list[str]
    warnings: list[str] = field(default_factory=list)

    @property
    def steps(self) -> list[Step]:
        return [*self.marks, *self.removals]


def make_plan(keys: frozenset[str], workdir: Workdir, elsewhere: Elsewhere) -> Plan:
    """Changes nothing. Datasets come last in it, since they are what shows which caches and excerpts are theirs."""
    caches.refuse_during_a_run(workdir.stages)
    subjects, warnings = Subjects(keys), list[str]()
    has_registry = bool(os.environ.get("MLFLOW_TRACKING_URI")) or workdir.database.exists()
    client = registry.connect(workdir) if has_registry else None
    versions, runs = (models.all_versions(client), list(models.all_runs(client))) if client else ([], [])
    captures = [*dict.fromkeys([*capture_places(elsewhere.captures, workdir), *capture_places((), workdir)])]
    if not (workdir.root.is_dir() or client or any(elsewhere)):
        raise TurncueError(f"{workdir.root}: no such folder; pass --workdir")
    if not captures:
        warnings.append("no place of captured calls is known, so none was searched; name it with --capture")
    storages = _storages(workdir, versions, elsewhere.storages, warnings)
    mirrors = (Mirror.of(workdir.root, storage.location).uri for storage in storages)
    homes = [Place.at(home) for home in (str(workdir.root), *filter(None, mirrors))]

    stores = [Datasets(storage, subjects) for storage in storages]
    earlier = {name: change for store in stores for name, change in store.earlier_changes.items()}
    to_change = {name: rows for store in stores for name, rows in store.to_change.items()}
    rows_used = partial(models.rows_used, keys=keys, earlier=earlier, to_change=to_change)
    changed = {name for name in (*earlier, *to_change) if rows_used(name)}
    used = [(version, rows_used(version.tags.get("data_hash", ""))) for version in versions]

    copies = [step for home in homes for step in caches.stage_steps(home / workdir.stages.name, subjects, changed)]
    copies += checkout_steps(workdir.datasets, subjects)
    removals = [step for place in captures for step in _capture_steps(place, keys)]
    for folder, name in _correction_files(workdir, runs, elsewhere.corrections):
        removals += correction_steps(folder, name, subjects)
    removals += caches.input_steps(homes[0] / INPUTS, subjects)
    removals += _page_steps([home / workdir.stages.name for home in homes], elsewhere.reports, subjects)
    if client:
        removals += reports.artifact_steps(client, runs, subjects)
        removals += models.tag_steps(client, [version for version, rows in used if rows])
    removals += [*copies, *(step for store in stores for step in store.steps())]
    warnings += _own_recordings(subjects)
    searched = [*map(str, (homes[0], *captures, *storages[1:])), *["MLflow"] * bool(client)]
    affected = models.affected_models(client, used) if client else []
    return Plan([*_mark_steps([*homes, *captures], keys)], removals, affected, searched, warnings)


def _storages(workdir: Workdir, versions: Sequence[Version], given: Sequence[str], warnings: list[str]) -> list[Place]:
    """The workdir's DVC cache, and then every remote."""
    storages = [Place.at(versioning.storage_of(workdir.datasets, None))]
    tagged = [version.tags.get("storage") for version in versions]
    for location in dict.fromkeys(filter(None, [*given, versioning.remote_of(workdir.datasets), *tagged])):
        try:
            if (place := Place.at(location)).is_local and not Path(place.location).is_dir():
                raise TurncueError(f"{place}: no such folder")
        except TurncueError as error:
            if location in given:
                raise
            warnings.append(f"{error}, so its datasets were not searched; if it has moved, name it with --storage")
        else:
            storages.append(place)
    return list(dict.fromkeys(storages))


def _correction_files(workdir: Workdir, runs: Sequence[Any], given: Sequence[str]) -> Iterator[tuple[Place, str]]:
    """Each as its folder and name: the workdir's, those that are given, and those that a run has read."""
    named = {run.data.params.get("data.corrections", "None") for run in runs} - {"None"}
    for place in dict.fromkeys(map(Place.at, (str(workdir.corrections), *given, *sorted(named)))):
        folder, _, name = place.location.rpartition("/")
        if place in map(Place.at, given) and not Place(folder).has(name):
            raise TurncueError(f"{place}: no such file")
        yield Place(folder), name


def _mark_steps(places: Sequence[Place], keys: frozenset[str]) -> Iterator[Step]:
    def mark() -> None:
        for place, name in missing:
            place.write(name, b"")

    names = [f"{MARKS}/{key}" for key in sorted(keys)]
    if missing := [(place, name) for place in places for name in names if not place.has(name)]:
        yield Step("keep them out of later captures and runs", mark)


def _capture_steps(place: Place, keys: frozenset[str]) -> Iterator[Step]:
    if names := [file.name for file in captured_files(place, with_partial=True) if file.name.keys & keys]:
        calls = counted(len({name.call_key for name in names}), "captured call")
        yield Step(f"delete {calls} in {place}", partial(place.delete, [name.text for name in names]))


def _page_steps(folders: Sequence[Place], given: Sequence[Path], subjects: Subjects) -> Iterator[Step]:
    for path in given:
        if not path.exists():
            raise TurncueError(f"{path}: no such file or folder")
        if path.is_file():
            yield from reports.page_steps(Place.at(path.resolve().parent), [path.resolve().name], subjects)
    for place in (*folders, *(Place.at(path) for path in given if path.is_dir())):
        yield from reports.page_steps(place, [name for name in place.names() if name.endswith(reports.PAGE)], subjects)


def _own_recordings(subjects: Subjects) -> Iterator[str]:
    own = [row for row in subjects.rows if not CaptureName.parse(row.recording or "")]
    for source, count in sorted(Counter(row.source for row in own).items()):
        names = first_few(sorted({row.recording or row.id for row in own if row.source == source}))
        yield f"{counted(count, 'row')} came from your own data in {source}, which you must delete yourself: {names}"
