"""What `turncue deploy`, `hold`, `resume`, `rollback` and `status` do, and the flow's last stage."""

import json
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from turncue import bundle
from turncue.canary.config import CanaryConfig, Comparison
from turncue.core.errors import TurncueError
from turncue_flows import registry
from turncue_flows.core import console
from turncue_flows.registry import CHALLENGER, CHAMPION, Version
from turncue_flows.rollout import controller, state
from turncue_flows.rollout.outlook import outlook
from turncue_flows.rollout.store import Store

_WATCH_EVERY_S = 2
_VERSIONS_SHOWN, _ALIKE_AT_MOST = 5, 1000

NOT_PROMOTED = "challenger only, as"

Compare = Callable[[str], Comparison]  # runs the offline gate against the model that a reference names


class Shipment(NamedTuple):
    result: Literal["champion", "refused", "unproven", "busy", "rolling_out"]
    outcome: str
    spec: state.RolloutSpec | None = None
    forecast: dict[str, Any] | None = None


def ship(store: Store, entry: Version, config: CanaryConfig, compare: Compare, by_name: bool) -> Shipment:
    """`by_name` says that a person asked for this very version, and not for whatever an alias or a run holds."""
    number, champion = entry.version, store.champion()
    if champion == number:
        return Shipment("champion", "it is the champion already")
    if rollout := controller.reconcile(store):
        return _during_rollout(store, rollout, number)
    if not by_name and (refusal := refusal_if_withdrawn(store, entry)):
        return refusal
    store.set_alias(CHALLENGER, number)
    if entry.tags.get("gate") == "failed":
        return _refuse(store, number, f"it failed the gate: {entry.tags.get('gate_failures', 'see its run')}")
    if champion is None and "dataset" not in entry.tags:
        return promote(store, number, "became the first champion")  # a person brought it, and no run made it
    if refusal := _offline_gate(store, entry, champion, compare):
        return refusal
    if store.champion() != champion:
        return Shipment("busy", "the champion changed meanwhile, so deploy it again")
    if champion is None:
        return promote(store, number, "became the first champion")
    if not store.served_versions() and not store.rollout():
        return promote(store, number, f"became champion: it is no worse than version {champion}, which nothing serves")
    if store.begin(spec := state.RolloutSpec(champion=champion, challenger=number, config=config)):
        outcome = f"it is no worse than version {champion} offline, and its canary has begun"
        store.tag(number, outcome=outcome)
        return Shipment("rolling_out", outcome, spec, _tell_forecast(store))
    return Shipment("busy", "another rollout has just begun, so deploy it again after that")


def refusal_if_withdrawn(store: Store, entry: Version) -> Shipment | None:
    """The refusal, if this version was rolled back, or another with the same weights and thresholds."""
    alike = [entry]
    if content := entry.tags.get("content"):
        alike += store.newest(_ALIKE_AT_MOST, content=content)
    if not (withdrawn := next((one for one in alike if one.is_withdrawn), None)):
        return None
    who = "it" if withdrawn is entry else f"it is the same model as version {withdrawn.version}, which"
    return Shipment("refused", f"{who} was rolled back, and only turncue deploy {entry.version} brings it back")


def _offline_gate(store: Store, entry: Version, champion: str | None, compare: Compare) -> Shipment | None:
    """The refusal, if there is one. With no champion, the model to beat is the one that users have anyway."""
    number, rival = entry.version, f"version {champion}" if champion else "the bundled model"
    found = compare(registry.uri_of(champion) if champion else bundle.BUNDLED)
    if bad_rows := found.reference.get("bad_rows"):
        console.say(f"turncue: {bad_rows} bad rows of the reference set were left out; turncue eval names them")
    whole = found.model_dump() | {CHAMPION: champion}
    store.attach(entry, f"against-version-{champion or 'bundled'}.json", whole)
    failures = found.failures[:10]
    overall = whole | {"worse_by": found.worse_by["all"], "failures": failures}
    store.tag(number, offline_gate=json.dumps(overall))
    if found.failures:
        though = "better on balance on the test set, but " if found.verdict == "better" else ""
        return _refuse(store, number, f"it is {though}worse than {rival}: {'; '.join(failures)}")
    if found.shortages:
        needs = " and ".join(found.shortages)
        reason = f"there is too little evidence that it matches {rival}: the test set needs {needs}"
        return _refuse(store, number, reason)._replace(result="unproven")
    return None


def ship_without_canary(store: Store, entry: Version, at_once: bool) -> Shipment:
    """Only the streaming detector has a canary. Of the other kinds, no model replaces a champion unasked."""
    uri, champion = entry.uri, store.champion()
    if champion == entry.version:
        return Shipment("champion", "it is the champion already")
    if at_once or not (champion or entry.tags.get("gate") == "failed"):
        bundle.read_manifest(bundle.resolve(uri))
        store.set_alias(CHAMPION, entry.version)
        shipment = Shipment("champion", "became champion" if champion else "became the first champion")
    else:
        failures = entry.tags.get("gate_failures")
        why = f"it failed the gate: {failures}" if failures else "this kind of model has no canary"
        shipment = Shipment("refused", f"{NOT_PROMOTED} {why}; turncue deploy {uri} --now promotes it")
    store.tag(entry.version, outcome=shipment.outcome)
    return shipment


def _tell_forecast(store: Store) -> dict[str, Any] | None:
    if not ((rollout := store.rollout()) and (forecast := outlook(rollout, store.traffic()))):
        return None
    console.say(f"{'canary':<9} {forecast['text']}")
    return forecast


def _during_rollout(store: Store, rollout: state.Rollout, number: str) -> Shipment:
    if rollout.spec.challenger == number:
        return Shipment("rolling_out", "its canary is under way", rollout.spec, _tell_forecast(store))
    advice = ", and is held; run turncue resume," if rollout.is_held else "; wait,"
    return Shipment("busy", f"version {rollout.spec.challenger} is being rolled out{advice} or run turncue rollback")


def _refuse(store: Store, number: str, reason: str) -> Shipment:
    store.tag(number, outcome=(outcome := f"{NOT_PROMOTED} {reason}"))
    return Shipment("refused", outcome)


def promote(store: Store, number: str, outcome: str) -> Shipment:
    """Nothing becomes champion that a server could not load."""
    bundle.read_manifest(bundle.resolve(registry.uri_of(number)))
    store.promote(number, outcome)
    return Shipment("champion", outcome)


def watch(store: Store, spec: state.RolloutSpec) -> Shipment:
    """The servers carry the rollout out, so this may be interrupted at any time."""
    said = ""
    while True:
        try:
            with registry.errors_about("MLflow"):
                rollout = controller.reconcile(store)
                if rollout is None or rollout.spec.id != spec.id:
                    break
            now = rollout.stage + (", held until turncue resume" if rollout.is_held else "")
        except TurncueError as error:
            now = str(error)
        if said != now:
            console.say(f"{'canary':<9} {(said := now)}")
        time.sleep(_WATCH_EVERY_S)
    verdict = store.verdict(spec) or {"decision": state.ROLLED_BACK, "reason": "the rollout was deleted"}
    result: Literal["champion", "refused"] = "champion" if verdict["decision"] == state.PROMOTED else "refused"
    return Shipment(result, f"{verdict['decision'].replace('_', ' ')}: {verdict['reason']}")


def set_held(store: Store, is_held: bool) -> str:
    """Repeating it changes nothing."""
    if (rollout := store.rollout()) and rollout.is_held != is_held:
        store.set_hold(rollout, state.Hold(time.time() if is_held else None, rollout.hold.seconds))
        rollout = store.rollout()
    if not rollout or store.verdict(rollout.spec):
        raise TurncueError(f"no rollout is under way, and version {store.champion() or 'none'} is champion")
    how = "is held until turncue resume" if rollout.is_held else "goes on"
    return f"version {rollout.spec.challenger} is {rollout.stage}, and its rollout {how}"


def roll_back(store: Store, number: str | None = None) -> str:
    """Ends the rollout that is under way, or else withdraws the champion. Repeating it changes nothing.

    With `number` it withdraws that version or none.
    """
    if (rollout := store.rollout()) and number in (None, rollout.spec.challenger):
        controller.conclude(store, rollout, state.ROLLED_BACK, controller.BY_OPERATOR)
        return f"version {rollout.spec.challenger} is withdrawn, and version {rollout.spec.champion} stays champion"
    entry = store.version(CHAMPION)
    champion = entry.version
    if number not in (None, champion):
        named = store.version(str(number))
        return f"nothing changed: version {named.version} takes no calls, and version {champion} is champion"
    if not number and (last := store.just_withdrawn(champion)):
        return (
            f"nothing changed: version {last} is withdrawn already, and version {champion} is champion; "
            f"turncue rollback {champion} would withdraw that too"
        )
    if not (earlier := entry.tags.get("replaced")):
        raise TurncueError(f"version {champion} replaced no champion, so there is nothing to go back to")
    if store.version(earlier).is_withdrawn:
        raise TurncueError(
            f"version {champion} replaced version {earlier}, which was rolled back; "
            "choose a champion with turncue deploy VERSION --now"
        )
    bundle.read_manifest(bundle.resolve(registry.uri_of(earlier)))
    if rollout:
        controller.conclude(store, rollout, state.ROLLED_BACK, f"the champion, version {champion}, was rolled back")
    store.withdraw(champion, earlier, f"rolled back to version {earlier} {controller.BY_OPERATOR}")
    return f"version {earlier} is champion again"


def status(store: Store) -> dict[str, Any]:
    under_way = None
    if rollout := store.rollout():
        forecast = outlook(rollout, store.traffic())
        under_way = rollout.summary() | {"reason": rollout.decision().reason, "forecast": forecast}
    return {
        "aliases": store.aliases(),
        "serving": store.served_versions(),
        "rollout": under_way,
        "versions": {entry.version: _outcome_of(entry) for entry in store.newest(_VERSIONS_SHOWN)},
    }


def _outcome_of(entry: Version) -> str:
    return entry.tags.get("outcome", "an experiment, not shipped" if "experiment" in entry.tags else "registered")
