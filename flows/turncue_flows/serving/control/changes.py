"""Puts a change of a server's plan into words, for its log."""

from collections.abc import Callable, Iterator

from turncue_flows.rollout.state import stage_of
from turncue_flows.serving.control.plan import Plan


def describe(old: Plan, new: Plan, why: Callable[[str], str]) -> Iterator[str]:
    """`why` gives what last happened to a model."""
    if old.trial and old.trial.challenger not in new.models:
        yield f"{old.trial.challenger} takes no new calls: {why(old.trial.challenger)}"
    if new.champion != old.champion:
        yield f"{new.champion} takes new calls in place of {old.champion}: {why(new.champion)}"
    if new.trial and new.trial != old.trial:
        yield f"{new.trial.challenger} is {stage_of(new.trial.step, new.trial.share)}, beside {new.champion}"
