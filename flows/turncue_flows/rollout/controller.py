"""Takes a rollout's next step. Any server or command may, at any time, since each step can be repeated."""

import time

from turncue_flows.rollout.state import PROMOTED, ROLLED_BACK, Rollout, RolloutSpec
from turncue_flows.rollout.store import Store

BY_OPERATOR = "by turncue rollback"
# An operator who sees a bad challenger may type the command just after its canary has withdrawn it.
_OPERATOR_LAG_S = 900


def reconcile(store: Store) -> Rollout | None:
    """Acts on the statistics, and returns the rollout if it is still under way."""
    if not (rollout := store.rollout()):
        return None
    spec, (action, reason, *_) = rollout.spec, rollout.decision()
    if store.verdict(spec):
        _settle(store, spec)
    elif (champion := store.champion()) != spec.champion:
        # Another server may have promoted it since the line above.
        if not store.verdict(spec):
            conclude(store, rollout, ROLLED_BACK, f"the champion was changed to version {champion}")
    elif action in ("promote", "roll_back"):
        conclude(store, rollout, PROMOTED if action == "promote" else ROLLED_BACK, reason)
    elif action == "advance":
        store.advance(rollout)
    else:
        return rollout
    return store.rollout()


def conclude(store: Store, rollout: Rollout, decision: str, reason: str) -> None:
    """The verdict is written first, so whoever comes next can finish what a crash interrupts."""
    store.record_verdict(rollout, decision, reason)
    _settle(store, rollout.spec)


def _settle(store: Store, spec: RolloutSpec) -> None:
    if (verdict := store.verdict(spec)) and verdict["decision"] == PROMOTED:
        store.promote(spec.challenger, f"promoted: {verdict['reason']}")
    if (verdict := store.verdict(spec)) and verdict["decision"] == ROLLED_BACK:
        recent_until = None if verdict["reason"] == BY_OPERATOR else time.time() + _OPERATOR_LAG_S
        store.withdraw(spec.challenger, spec.champion, f"rolled back: {verdict['reason']}", recent_until)
    store.end(spec)
