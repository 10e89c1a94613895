"""All that shipping keeps in MLflow: aliases, versions' tags, the rollout under way, and the servers and their traffic.

The rollout is a registered model of its own, because only one of a name can be created, and MLflow has no other lock.
Its tags have the steps reached, any hold, and each server's statistics. Every write may be repeated.
"""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from turncue.canary.forecast import Traffic
from turncue.canary.statistics import StepStatistics
from turncue.core.formats import read_record
from turncue_flows import registry
from turncue_flows.registry import CHAMPION, MODEL_NAME, Version
from turncue_flows.rollout.state import PROMOTED, ROLLED_BACK, Hold, Rollout, RolloutSpec
from turncue_flows.rollout.traffic import CallCounts, traffic_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

_LOCK, _LAST_ROLLBACK, _SERVER, _TRAFFIC = f"{MODEL_NAME}-rollout", "last_rollback", "serving.", "traffic."
_SILENT_S = 300
# Servers do not need these.
_OFFLINE_SETTINGS = {"min_pauses", "min_turns", "reference"}


@dataclass(frozen=True)
class Store:
    _client: "MlflowClient"
    name: str = MODEL_NAME

    def aliases(self) -> dict[str, str]:
        return registry.aliases(self._client, self.name)

    def champion(self) -> str | None:
        return self.aliases().get(CHAMPION)

    def set_alias(self, alias: str, number: str) -> None:
        self._client.set_registered_model_alias(self.name, alias, number)

    def version(self, number_or_alias: str) -> Version:
        return registry.find_version(self._client, number_or_alias, self.name)

    def newest(self, count: int, **tags: str) -> list[Version]:
        return registry.search_versions(self._client, self.name, count, **tags)

    def tag(self, number: str, **tags: str) -> None:
        for key, value in tags.items():
            self._client.set_model_version_tag(self.name, number, key, value)

    def attach(self, entry: Version, file: str, content: Mapping[str, Any]) -> None:
        self._client.log_dict(entry.run_id, content, f"{entry.tags['identity']}/{file}")

    def promote(self, number: str, outcome: str) -> None:
        """Remembers what it replaces, for a rollback."""
        if (replaced := self.champion()) and replaced != number:
            self.tag(number, replaced=replaced)
        self._client.delete_registered_model_tag(self.name, _LAST_ROLLBACK)
        self.set_alias(CHAMPION, number)
        self.tag(number, outcome=outcome, withdrawn="false")

    def withdraw(self, number: str, successor: str, outcome: str, recent_until: float | None = None) -> None:
        """The alias moves last, so that whoever sees it moved also sees why."""
        note = {"withdrawn": number, "champion": successor, "expires": recent_until}
        self._client.set_registered_model_tag(self.name, _LAST_ROLLBACK, json.dumps(note))
        self.tag(number, withdrawn="true", outcome=outcome)
        if self.champion() == number:
            self.set_alias(CHAMPION, successor)

    def just_withdrawn(self, champion: str) -> str | None:
        """A version, if withdrawing it is the last thing that happened under this champion."""
        note = json.loads(self._tags(self.name).get(_LAST_ROLLBACK, "{}"))
        if note.get("champion") != champion or (note["expires"] and note["expires"] < time.time()):
            return None
        return note["withdrawn"]

    def begin(self, spec: RolloutSpec) -> bool:
        """False if another rollout holds the lock."""
        tags = {"terms": spec.model_dump_json(exclude={"config": _OFFLINE_SETTINGS})}
        about = "Exists while a rollout is under way. See `turncue status`."
        create = self._client.create_registered_model
        return bool(registry.ignoring("RESOURCE_ALREADY_EXISTS", lambda: create(_LOCK, tags, about)))

    def rollout(self) -> Rollout | None:
        if not (tags := self._tags(_LOCK)):
            return None
        spec = read_record(RolloutSpec, tags["terms"], "the rollout")
        starts, statistics = [spec.started], []
        while reached := tags.get(f"step.{spec.id}.{len(starts)}"):
            starts.append(float(reached))
        for step in range(len(starts)):
            parts = (text for tag, text in tags.items() if tag.startswith(f"evidence.{spec.id}.{step}."))
            statistics.append(StepStatistics.total(map(StepStatistics.model_validate_json, parts)))
        return Rollout(spec, starts[-1], statistics, Hold(**json.loads(tags.get(f"hold.{spec.id}", "{}"))))

    def report(self, rollout_id: str, step: int, server: str, seen: StepStatistics) -> None:
        """All that one server has seen in one step."""
        self._client.set_registered_model_tag(_LOCK, f"evidence.{rollout_id}.{step}.{server}", seen.model_dump_json())

    def advance(self, rollout: Rollout) -> None:
        self._client.set_registered_model_tag(_LOCK, f"step.{rollout.spec.id}.{rollout.step + 1}", str(time.time()))

    def set_hold(self, rollout: Rollout, hold: Hold) -> None:
        """Does nothing if the rollout has ended meanwhile."""
        tag, write = f"hold.{rollout.spec.id}", self._client.set_registered_model_tag
        registry.ignoring("RESOURCE_DOES_NOT_EXIST", lambda: write(_LOCK, tag, json.dumps(hold._asdict())))

    def record_verdict(self, rollout: Rollout, decision: str, reason: str) -> None:
        verdict = {"decision": decision, "reason": reason, "time": round(time.time())} | rollout.summary()
        self.tag(rollout.spec.challenger, **{f"rollout.{rollout.spec.id}.{decision}": json.dumps(verdict)})

    def verdict(self, spec: RolloutSpec) -> dict[str, Any] | None:
        """If two were written at once, the rollback stands."""
        tags = self.version(spec.challenger).tags
        text = tags.get(f"rollout.{spec.id}.{ROLLED_BACK}") or tags.get(f"rollout.{spec.id}.{PROMOTED}")
        return json.loads(text) if text else None

    def end(self, spec: RolloutSpec) -> None:
        if (held := self.rollout()) and held.spec.id == spec.id:
            registry.ignoring("RESOURCE_DOES_NOT_EXIST", lambda: self._client.delete_registered_model(_LOCK))

    def announce_server(self, server: str, number: str) -> None:
        self._client.set_registered_model_tag(self.name, _SERVER + server, f"{number} {time.time():.0f}")
        for other, (_, age_s) in self._heartbeats().items():
            if age_s > _SILENT_S:
                self.remove_server(other)

    def remove_server(self, server: str) -> None:
        self._client.delete_registered_model_tag(self.name, _SERVER + server)

    def served_versions(self) -> list[str]:
        """One for each server."""
        return sorted(number for number, age_s in self._heartbeats().values() if age_s <= _SILENT_S)

    def report_traffic(self, server: str, counts: CallCounts) -> None:
        self._client.set_registered_model_tag(self.name, _TRAFFIC + server, counts.model_dump_json())
        for tag, other in self._call_counts().items():
            if not other.of_last_day():
                self._client.delete_registered_model_tag(self.name, tag)

    def traffic(self) -> Traffic | None:
        return traffic_of(list(self._call_counts().values()))

    def _call_counts(self) -> dict[str, CallCounts]:
        tags = self._tags(self.name).items()
        return {tag: CallCounts.model_validate_json(text) for tag, text in tags if tag.startswith(_TRAFFIC)}

    def _heartbeats(self) -> dict[str, tuple[str, float]]:
        beats = {tag: value.split() for tag, value in self._tags(self.name).items() if tag.startswith(_SERVER)}
        return {tag.removeprefix(_SERVER): (number, time.time() - float(at)) for tag, (number, at) in beats.items()}

    def _tags(self, model: str) -> dict[str, str]:
        found = registry.registered_model(self._client, model)
        return found.tags if found else {}
