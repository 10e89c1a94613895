"""What `turncue deploy`, `rollback` and `status` do, and the flow's last stage."""

import json
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from turncue import bundle
from turncue.canary.config import CanaryConfig, Comparison
from turncue.errors import TurncueError
from turncue_flows import console, registry
from turncue_flows.registry import CHALLENGER, CHAMPION, MODEL_NAME
from turncue_flows.rollout import servers, state

_WATCH_EVERY_S = 2
_VERSIONS_SHOWN = 5

NOT_PROMOTED = "challenger only, as"

Compare = Callable[[str], Comparison]  # runs the offline gate against the model that a reference names


class Shipment(NamedTuple):
    result: Literal["champion", "refused", "unproven", "busy", "rolling_out"]
    outcome: str
    terms: state.Terms | None = None


def ship(client: Any, entry: Any, config: CanaryConfig, compare: Compare, by_name: bool) -> Shipment:
    """`by_name` says that a person asked for this very version, and not for whatever an alias or a run holds."""
    number, champion = str(entry.version), registry.aliases(client).get(CHAMPION)
    if champion == number:
        return Shipment("champion", "it is the champion already")
    if rollout := state.carry_on(client):
        return _joined(rollout, number)
    if not by_name and (refusal := as_withdrawn(client, entry)):
        return refusal
    client.set_registered_model_alias(MODEL_NAME, CHALLENGER, number)
    if entry.tags.get("gate") == "failed":
        return _refused(client, number, f"it failed the gate: {entry.tags.get('gate_failures', 'see its run')}")
    if champion is None and "dataset" not in entry.tags:
        return crowned(client, number, "became the first champion")  # a person brought it, and no run made it
    if refusal := _offline_gate(client, entry, champion, compare):
        return refusal
    if registry.aliases(client).get(CHAMPION) != champion:
        return Shipment("busy", "the champion changed meanwhile, so deploy it again")
    if champion is None:
        return crowned(client, number, "became the first champion")
    if not servers.served_versions(client) and not state.current(client):
        return crowned(client, number, f"became champion: it is no worse than version {champion}, which nothing serves")
    if terms := state.begin(client, champion, number, config):
        outcome = f"it is no worse than version {champion} offline, and its canary has begun"
        state.note_outcome(client, number, outcome)
        return Shipment("rolling_out", outcome, terms)
    return Shipment("busy", "another rollout has just begun, so deploy it again after that")


def as_withdrawn(client: Any, entry: Any) -> Shipment | None:
    """The refusal, if this version was rolled back, or another with the same weights and thresholds."""
    alike = [entry]
    if content := entry.tags.get("content"):
        alike += client.search_model_versions(f"name = '{MODEL_NAME}' and tags.content = '{content}'")
    if not (withdrawn := next(filter(state.is_withdrawn, alike), None)):
        return None
    who = "it" if withdrawn is entry else f"it is the same model as version {withdrawn.version}, which"
    return Shipment("refused", f"{who} was rolled back, and only turncue deploy {entry.version} brings it back")


def _offline_gate(client: Any, entry: Any, champion: str | None, compare: Compare) -> Shipment | None:
    """The refusal, if there is one. With no champion, the model to beat is the one that users have anyway."""
    number, rival = str(entry.version), f"version {champion}" if champion else "the bundled model"
    found = compare(registry.uri_of(champion) if champion else bundle.BUNDLED)
    if bad_rows := found.reference.get("bad_rows"):
        console.say(f"turncue: {bad_rows} bad rows of the reference set were left out; turncue eval names them")
    whole = found.model_dump() | {CHAMPION: champion}
    client.log_dict(entry.run_id, whole, f"{entry.tags['identity']}/against-version-{champion or 'bundled'}.json")
    overall = whole | {"worse_by": found.worse_by["all"], "failures": found.failures[:10]}
    client.set_model_version_tag(MODEL_NAME, number, "offline_gate", json.dumps(overall))
    if found.failures:
        though = "better on balance on the test set, but " if found.verdict == "better" else ""
        return _refused(client, number, f"it is {though}worse than {rival}: {'; '.join(overall['failures'])}")
    if found.shortages:
        needs = " and ".join(found.shortages)
        reason = f"there is too little evidence that it matches {rival}: the test set needs {needs}"
        return _refused(client, number, reason)._replace(result="unproven")
    return None


def ship_without_canary(client: Any, entry: Any, at_once: bool) -> Shipment:
    """Only the streaming detector has a canary. Of the other kinds, no model replaces a champion unasked."""
    uri, champion = registry.uri_of(entry.version, entry.name), registry.aliases(client, entry.name).get(CHAMPION)
    if champion == str(entry.version):
        return Shipment("champion", "it is the champion already")
    if at_once or not (champion or entry.tags.get("gate") == "failed"):
        bundle.read_manifest(bundle.resolve(uri))
        client.set_registered_model_alias(entry.name, CHAMPION, entry.version)
        shipment = Shipment("champion", "became champion" if champion else "became the first champion")
    else:
        failures = entry.tags.get("gate_failures")
        why = f"it failed the gate: {failures}" if failures else "this kind of model has no canary"
        shipment = Shipment("refused", f"{NOT_PROMOTED} {why}; turncue deploy {uri} --now promotes it")
    client.set_model_version_tag(entry.name, entry.version, "outcome", shipment.outcome)
    return shipment


def _joined(rollout: state.Rollout, number: str) -> Shipment:
    if rollout.terms.challenger == number:
        return Shipment("rolling_out", "its canary is under way", rollout.terms)
    return Shipment("busy", f"version {rollout.terms.challenger} is being rolled out; wait, or run turncue rollback")


def _refused(client: Any, number: str, reason: str) -> Shipment:
    state.note_outcome(client, number, outcome := f"{NOT_PROMOTED} {reason}")
    return Shipment("refused", outcome)


def crowned(client: Any, number: str, outcome: str) -> Shipment:
    """Nothing becomes champion that a server could not load."""
    bundle.read_manifest(bundle.resolve(registry.uri_of(number)))
    state.crown(client, number, outcome)
    return Shipment("champion", outcome)


def watch(client: Any, terms: state.Terms) -> Shipment:
    """The servers carry the rollout out, so this may be interrupted at any time."""
    said = ""
    while True:
        try:
            with registry.errors_about("MLflow"):
                rollout = state.carry_on(client)
                if rollout is None or rollout.terms.id != terms.id:
                    break
            now = rollout.stage
        except TurncueError as error:
            now = str(error)
        if said != now:
            console.say(f"{'canary':<9} {(said := now)}")
        time.sleep(_WATCH_EVERY_S)
    verdict = state.verdict_of(client, terms) or {"decision": state.ROLLED_BACK, "reason": "the rollout was deleted"}
    result: Literal["champion", "refused"] = "champion" if verdict["decision"] == state.PROMOTED else "refused"
    return Shipment(result, f"{verdict['decision'].replace('_', ' ')}: {verdict['reason']}")


def roll_back(client: Any, number: str | None = None) -> str:
    """Ends the rollout that is under way, or else withdraws the champion. Repeating it changes nothing.

    With `number` it withdraws that version or none.
    """
    if (rollout := state.current(client)) and number in (None, rollout.terms.challenger):
        state.conclude(client, rollout, state.ROLLED_BACK, state.BY_OPERATOR)
        return f"version {rollout.terms.challenger} is withdrawn, and version {rollout.terms.champion} stays champion"
    entry = registry.find_version(client, CHAMPION)
    champion = str(entry.version)
    if number not in (None, champion):
        named = registry.find_version(client, str(number))
        return f"nothing changed: version {named.version} takes no calls, and version {champion} is champion"
    if not number and (last := state.last_rollback(client, champion)):
        return (
            f"nothing changed: version {last} is withdrawn already, and version {champion} is champion; "
            f"turncue rollback {champion} would withdraw that too"
        )
    if not (earlier := entry.tags.get("replaced")):
        raise TurncueError(f"version {champion} replaced no champion, so there is nothing to go back to")
    if state.is_withdrawn(registry.find_version(client, earlier)):
        raise TurncueError(
            f"version {champion} replaced version {earlier}, which was rolled back; "
            "choose a champion with turncue deploy VERSION --now"
        )
    bundle.read_manifest(bundle.resolve(registry.uri_of(earlier)))
    if rollout:
        state.conclude(client, rollout, state.ROLLED_BACK, f"the champion, version {champion}, was rolled back")
    state.withdraw(client, champion, earlier, f"rolled back to version {earlier} {state.BY_OPERATOR}")
    return f"version {earlier} is champion again"


def status(client: Any) -> dict[str, Any]:
    rollout = state.current(client)
    latest = client.search_model_versions(f"name = '{MODEL_NAME}'", _VERSIONS_SHOWN, ["version_number DESC"])
    return {
        "aliases": registry.aliases(client),
        "serving": servers.served_versions(client),
        "rollout": rollout and rollout.summary() | {"reason": rollout.judgement().reason},
        "versions": {str(entry.version): _outcome_of(entry) for entry in latest},
    }


def _outcome_of(entry: Any) -> str:
    return entry.tags.get("outcome", "an experiment, not shipped" if "experiment" in entry.tags else "registered")
