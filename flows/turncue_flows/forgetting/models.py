"""The registered models that have met those who are forgotten. Weights cannot be made to forget, so they are listed."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from turncue_flows import registry
from turncue_flows.forgetting.rows import Step, counted
from turncue_flows.registry import Version
from turncue_flows.storage.changes import Change, history

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MOST_VERSIONS = 10_000  # of each model
_CHANGED = "dataset_changed"
_USES = {"train": "trained", "dev": "calibrated", "test": "tested"}


class AffectedModel(NamedTuple):
    model: str
    aliases: list[str]
    rows: dict[str, int]  # theirs in its dataset, by split
    weights_from: str | None  # a model that was trained on them

    @property
    def how(self) -> str:
        uses = [f"{use} on {counted(self.rows[split], 'row')}" for split, use in _USES.items() if split in self.rows]
        return ", ".join(uses + [f"made from {self.weights_from}"] * bool(self.weights_from))


def all_versions(client: "MlflowClient") -> list[Version]:
    """Of each model, the oldest first."""
    found = (registry.search_versions(client, name, _MOST_VERSIONS) for name in registry.NAMES.values())
    return [version for versions in found for version in reversed(versions)]


def all_runs(client: "MlflowClient") -> Iterator[Any]:
    """Those that were deleted too, since MLflow keeps their artifacts."""
    from mlflow.entities import ViewType

    experiment, token = client.get_experiment_by_name(registry.MODEL_NAME), None
    while experiment:
        runs = client.search_runs([experiment.experiment_id], run_view_type=ViewType.ALL, page_token=token)
        yield from runs
        if not (token := runs.token):
            return


def rows_used(
    data_hash: str, keys: frozenset[str], earlier: Mapping[str, Change], to_change: Mapping[str, Counter[str]]
) -> Counter[str]:
    """Those that an earlier command removed count too, so the list is the same after a crash or a year."""
    rows, name = Counter[str](), data_hash
    for change in history(data_hash, lambda name: None if name in to_change else earlier.get(name)):
        rows.update(change.rows if keys.intersection(change.keys) else {})
        name = change.successor or ""
    return rows + to_change.get(name, Counter())


def affected_models(
    client: "MlflowClient", rows_by_version: Sequence[tuple[Version, Counter[str]]]
) -> list[AffectedModel]:
    aliases = {name: registry.aliases(client, name) for name in registry.NAMES.values()}
    trained: dict[str | None, str] = {}  # the first model with those weights
    affected = []
    for version, rows in rows_by_version:
        weights, start_weights = version.tags.get("weights"), version.tags.get("start_weights")
        origin = trained.get(weights) or trained.get(start_weights)
        if weights and (origin or rows["train"]):
            trained.setdefault(weights, version.uri)
        if rows or origin:
            held = sorted(alias for alias, number in aliases[version.name].items() if number == version.version)
            affected.append(AffectedModel(version.uri, held, dict(rows), origin))
    return affected


def tag_steps(client: "MlflowClient", changed: Sequence[Version]) -> Iterator[Step]:
    def tag() -> None:
        for version in untagged:
            client.set_model_version_tag(version.name, version.version, _CHANGED, "a caller or call was forgotten")

    if untagged := [version for version in changed if _CHANGED not in version.tags]:
        yield Step(f"tag {counted(len(untagged), 'model version')} with {_CHANGED}", tag)
