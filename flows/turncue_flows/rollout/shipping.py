"""What `turncue deploy`, `rollback` and `status` do, and the flow's last stage."""

import json
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from turncue import bundle
from turncue.canary.config import CanaryConfig
from turncue.errors import TurncueError
from turncue_flows import console, registry
from turncue_flows.registry import CHALLENGER, CHAMPION, MODEL_NAME
from turncue_flows.rollout import servers, state

_WATCH_EVERY_S = 2
_VERSIONS_SHOWN = 5

Comparison = dict[str, Any]


class Shipment(NamedTuple):
    result: Literal["champion", "refused", "busy", "rolling_out"]
    outcome: str
    terms: state.Terms | None = None


def ship(client: Any, entry: Any, config: CanaryConfig, compare: Callable[[Any], Comparison]) -> Shipment:
    """`compare` runs the offline gate against the champion's entry."""
    number, champion = str(entry.version), registry.aliases(client).get(CHAMPION)
    if champion == number:
        return Shipment("champion", "it is the champion already")
    if rollout := state.carry_on(client):
        return _joined(rollout, number)
    client.set_registered_model_alias(MODEL_NAME, CHALLENGER, number)
    if entry.tags.get("gate") == "failed":
        return _refused(client, number, f"it failed the gate: {entry.tags.get('gate_failures', 'see its run')}")
    if champion is None:
        return crowned(client, number, "became the first champion")
    comparison: Comparison = compare(client.get_model_version(MODEL_NAME, champion)) | {CHAMPION: champion}
    client.log_dict(entry.run_id, comparison, f"{entry.tags['identity']}/against-version-{champion}.json")
    overall = comparison | {"worse_by": comparison["worse_by"]["all"], "failures": comparison["failures"][:10]}
    client.set_model_version_tag(MODEL_NAME, number, "offline_gate", json.dumps(overall))
    if overall["failures"]:
        return _refused(client, number, f"it is worse than version {champion}: {'; '.join(overall['failures'])}")
    if registry.aliases(client).get(CHAMPION) != champion:
        return Shipment("busy", "the champion changed meanwhile, so deploy it again")
    if not servers.served_versions(client) and not state.current(client):
        return crowned(client, number, f"became champion: it is no worse than version {champion}, which nothing serves")
    if terms := state.begin(client, champion, number, config):
        outcome = f"it is no worse than version {champion} offline, and its canary has begun"
        state.note_outcome(client, number, outcome)
        return Shipment("rolling_out", outcome, terms)
    return Shipment("busy", "another rollout has just begun, so deploy it again after that")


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
        shipment = Shipment("refused", f"challenger only, as {why}; turncue deploy {uri} --now promotes it")
    client.set_model_version_tag(entry.name, entry.version, "outcome", shipment.outcome)
    return shipment


def _joined(rollout: state.Rollout, number: str) -> Shipment:
    if rollout.terms.challenger == number:
        return Shipment("rolling_out", "its canary is under way", rollout.terms)
    return Shipment("busy", f"version {rollout.terms.challenger} is being rolled out; wait, or run turncue rollback")


def _refused(client: Any, number: str, reason: str) -> Shipment:
    state.note_outcome(client, number, outcome := f"challenger only, as {reason}")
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


def roll_back(client: Any) -> str:
    """Ends the rollout that is under way, or else brings back the champion before this one."""
    if rollout := state.current(client):
        state.conclude(client, rollout, state.ROLLED_BACK, "by turncue rollback")
        return f"version {rollout.terms.challenger} is withdrawn, and version {rollout.terms.champion} stays champion"
    entry = registry.find_version(client, CHAMPION)
    if not (earlier := entry.tags.get("replaced")):
        raise TurncueError(f"version {entry.version} replaced no champion, so there is nothing to go back to")
    bundle.read_manifest(bundle.resolve(registry.uri_of(earlier)))
    client.set_registered_model_alias(MODEL_NAME, CHAMPION, earlier)
    state.note_outcome(client, str(entry.version), f"rolled back to version {earlier} by turncue rollback")
    return f"version {earlier} is champion again"


def status(client: Any) -> dict[str, Any]:
    rollout = state.current(client)
    latest = client.search_model_versions(f"name = '{MODEL_NAME}'", _VERSIONS_SHOWN, ["version_number DESC"])
    return {
        "aliases": registry.aliases(client),
        "serving": servers.served_versions(client),
        "rollout": rollout and rollout.summary() | {"reason": rollout.judgement().reason},
        "versions": {str(entry.version): entry.tags.get("outcome", "registered") for entry in latest},
    }
