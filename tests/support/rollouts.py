"""What calls report to a rollout."""

from turncue.canary.config import Margins
from turncue.canary.statistics import Pair, StepStatistics
from turncue_flows.serving.control.plan import CallReport

FINE = dict.fromkeys(Margins.model_fields, 0) | {"cutoffs": 0.1, "wait_s": 0.6, "step_s": 0.003}


def pairs(turns=10, **changed):
    """Of a call on which the challenger's figures are the champion's, but for those given."""
    return {name: Pair(turns, turns * FINE[name], turns * value) for name, value in (FINE | changed).items()}


def live_step(champion_calls, challenger_calls, both=(), **changed):
    statistics = StepStatistics()
    for _ in range(champion_calls):
        statistics.champion.add_call(FINE | dict(both))
    for _ in range(challenger_calls):
        statistics.challenger.add_call(FINE | dict(both) | changed)
    return statistics


def shadow_step(calls, **changed):
    statistics = live_step(calls, calls, **changed)
    for _ in range(calls):
        statistics.add_pairs(pairs(**changed))
    return statistics


def serve_calls(follower, count, **changed):
    """That many for each model, in the step that the rollout has reached."""
    follower.poll()
    trial = follower.plan.trial
    paired = {} if trial.step else pairs(**changed)
    reports = [
        CallReport(trial, "champion", FINE, False),
        CallReport(trial, "challenger", FINE | changed, False, paired),
    ]
    follower.add(reports * count)
    follower.poll()
