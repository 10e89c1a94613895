"""The rollout that is under way.

It is a registered model of its own, because only one of a name can be created, and MLflow has no other lock. Its tags
hold the steps reached and each server's evidence. Every write may be repeated, so any server can carry it forward.
"""

import json
import time
import uuid
from dataclasses import dataclass
from typing import Any

from turncue.canary.config import CanaryConfig
from turncue.canary.evidence import StepEvidence
from turncue.canary.judge import Judgement, judge
from turncue.config import Config
from turncue.errors import TurncueError
from turncue_flows import registry
from turncue_flows.registry import CHAMPION, MODEL_NAME

FORMAT_VERSION = 1
PROMOTED, ROLLED_BACK = "promoted", "rolled_back"
_LOCK = f"{MODEL_NAME}-rollout"
BY_OPERATOR = "by turncue rollback"
_LAST_ROLLBACK = "last_rollback"
# An operator who sees a bad challenger may type the command just after its canary has withdrawn it.
_OPERATOR_LAG_S = 900
# Servers do not need these, and those of an earlier release would refuse them.
_OFFLINE_SETTINGS = {"min_pauses", "min_turns", "reference"}


class Terms(Config):
    format_version: int = FORMAT_VERSION
    id: str
    champion: str
    challenger: str
    started: float
    config: CanaryConfig


@dataclass(frozen=True)
class Rollout:
    terms: Terms
    step_started: float
    evidence: list[StepEvidence]  # by step, up to the current one

    @property
    def step(self) -> int:
        return len(self.evidence) - 1

    @property
    def share(self) -> float:
        return self.terms.config.shares[self.step]

    @property
    def stage(self) -> str:
        return f"{'answering' if self.step else 'shadowing'} {100 * self.share:g} % of calls"

    def judgement(self) -> Judgement:
        config, found = self.terms.config, judge(self.evidence, self.terms.config)
        if found.action in ("advance", "promote") and time.time() - self.step_started < 60 * config.step_minutes:
            return found._replace(action="wait", reason=f"a step lasts at least {config.step_minutes:g} minutes")
        if found.action == "wait" and time.time() - self.terms.started > 3600 * config.max_hours:
            return found._replace(
                action="roll_back", reason=f"unproven after {config.max_hours:g} hours: {found.reason}"
            )
        return found

    def summary(self) -> dict[str, Any]:
        whole, findings = StepEvidence.total(self.evidence), judge(self.evidence, self.terms.config).findings
        return {
            "champion": self.terms.champion,
            "challenger": self.terms.challenger,
            "stage": self.stage,
            "calls": {"champion": whole.champion.calls, "challenger": whole.challenger.calls},
            "signs": {sign: finding._asdict() for sign, finding in findings.items()},
        }


def begin(client: Any, champion: str, challenger: str, config: CanaryConfig) -> Terms | None:
    """None if another rollout holds the lock."""
    terms = Terms(id=uuid.uuid4().hex[:8], champion=champion, challenger=challenger, started=time.time(), config=config)
    stored = terms.model_dump_json(exclude={"config": _OFFLINE_SETTINGS})
    tags, about = {"terms": stored}, "Exists while a rollout is under way. See `turncue status`."
    created = registry.unless("RESOURCE_ALREADY_EXISTS", lambda: client.create_registered_model(_LOCK, tags, about))
    return Terms.model_validate_json(stored) if created else None


def current(client: Any) -> Rollout | None:
    if not (lock := registry.registered_model(client, _LOCK)):
        return None
    if (version := json.loads(lock.tags["terms"])["format_version"]) > FORMAT_VERSION:
        raise TurncueError(f"rollout format {version} needs a newer turncue")
    terms = Terms.model_validate_json(lock.tags["terms"])
    starts, evidence = [terms.started], []
    while reached := lock.tags.get(f"step.{terms.id}.{len(starts)}"):
        starts.append(float(reached))
    for step in range(len(starts)):
        parts = (text for tag, text in lock.tags.items() if tag.startswith(f"evidence.{terms.id}.{step}."))
        evidence.append(StepEvidence.total(map(StepEvidence.model_validate_json, parts)))
    return Rollout(terms, starts[-1], evidence)


def report(client: Any, rollout_id: str, step: int, server: str, evidence: StepEvidence) -> None:
    """All that one server has seen in one step."""
    client.set_registered_model_tag(_LOCK, f"evidence.{rollout_id}.{step}.{server}", evidence.model_dump_json())


def carry_on(client: Any) -> Rollout | None:
    """Acts on the evidence, and returns the rollout if it is still under way."""
    if not (rollout := current(client)):
        return None
    terms, (action, reason, _) = rollout.terms, rollout.judgement()
    if verdict_of(client, terms):
        _settle(client, terms)
    elif (champion := registry.aliases(client).get(CHAMPION)) != terms.champion:
        # Another server may have promoted it since the line above.
        if not verdict_of(client, terms):
            conclude(client, rollout, ROLLED_BACK, f"the champion was changed to version {champion}")
    elif action in ("promote", "roll_back"):
        conclude(client, rollout, PROMOTED if action == "promote" else ROLLED_BACK, reason)
    elif action == "advance":
        client.set_registered_model_tag(_LOCK, f"step.{terms.id}.{rollout.step + 1}", str(time.time()))
    else:
        return rollout
    return current(client)


def conclude(client: Any, rollout: Rollout, decision: str, reason: str) -> None:
    """The verdict is written first, so whoever comes next can finish what a crash interrupts."""
    verdict = {"decision": decision, "reason": reason, "time": round(time.time())} | rollout.summary()
    terms = rollout.terms
    client.set_model_version_tag(MODEL_NAME, terms.challenger, f"rollout.{terms.id}.{decision}", json.dumps(verdict))
    _settle(client, terms)


def verdict_of(client: Any, terms: Terms) -> dict[str, Any] | None:
    """If two were written at once, the rollback stands."""
    tags = client.get_model_version(MODEL_NAME, terms.challenger).tags
    text = tags.get(f"rollout.{terms.id}.{ROLLED_BACK}") or tags.get(f"rollout.{terms.id}.{PROMOTED}")
    return json.loads(text) if text else None


def crown(client: Any, number: str, outcome: str) -> None:
    """Remembers whom it replaces, for a rollback."""
    if (replaced := registry.aliases(client).get(CHAMPION)) not in (None, number):
        client.set_model_version_tag(MODEL_NAME, number, "replaced", replaced)
    client.set_model_version_tag(MODEL_NAME, number, "withdrawn", "false")
    client.delete_registered_model_tag(MODEL_NAME, _LAST_ROLLBACK)
    client.set_registered_model_alias(MODEL_NAME, CHAMPION, number)
    note_outcome(client, number, outcome)


def withdraw(client: Any, number: str, successor: str, outcome: str) -> None:
    """The alias moves last, so that whoever sees it moved also sees why."""
    expires = None if outcome.endswith(BY_OPERATOR) else time.time() + _OPERATOR_LAG_S
    note = {"withdrawn": number, "champion": successor, "expires": expires}
    client.set_registered_model_tag(MODEL_NAME, _LAST_ROLLBACK, json.dumps(note))
    client.set_model_version_tag(MODEL_NAME, number, "withdrawn", "true")
    note_outcome(client, number, outcome)
    if registry.aliases(client).get(CHAMPION) == number:
        client.set_registered_model_alias(MODEL_NAME, CHAMPION, successor)


def is_withdrawn(entry: Any) -> bool:
    """Until it is champion again. Versions from before the tag have only their outcome."""
    return entry.tags.get("withdrawn") == "true" or entry.tags.get("outcome", "").startswith("rolled back")


def last_rollback(client: Any, champion: str) -> str | None:
    """The version that was withdrawn, if that is the last thing that happened to this champion."""
    note = json.loads(registry.registered_model(client).tags.get(_LAST_ROLLBACK, "{}"))
    if note.get("champion") != champion or (note["expires"] and note["expires"] < time.time()):
        return None
    return note["withdrawn"]


def note_outcome(client: Any, number: str, outcome: str) -> None:
    client.set_model_version_tag(MODEL_NAME, number, "outcome", outcome)


def _settle(client: Any, terms: Terms) -> None:
    if (verdict := verdict_of(client, terms)) and verdict["decision"] == PROMOTED:
        crown(client, terms.challenger, f"promoted: {verdict['reason']}")
    if (verdict := verdict_of(client, terms)) and verdict["decision"] == ROLLED_BACK:
        withdraw(client, terms.challenger, terms.champion, f"rolled back: {verdict['reason']}")
    if (held := current(client)) and held.terms.id == terms.id:
        registry.unless("RESOURCE_DOES_NOT_EXIST", lambda: client.delete_registered_model(_LOCK))
