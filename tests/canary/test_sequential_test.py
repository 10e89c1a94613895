import numpy as np
import pytest

from support.traffic import promotions, simulated_rollout
from turncue import Event
from turncue.canary.config import CanaryConfig
from turncue.canary.proxy_metrics import ProxyMetrics
from turncue.canary.sequential_test import decide
from turncue.canary.statistics import StepStatistics

FINE = {"cutoffs": 0.1, "wait_s": 0.6, "timeouts": 0, "rejections": 0, "unanswered": 0, "step_s": 0.003}


def step(champion_calls, challenger_calls, both=(), **changed):
    statistics = StepStatistics()
    for _ in range(champion_calls):
        statistics.champion.add_call(FINE | dict(both))
    for _ in range(challenger_calls):
        statistics.challenger.add_call(FINE | dict(both) | changed)
    return statistics


def test_a_calls_signs():
    metrics = ProxyMetrics()
    events = [
        Event("turn_end", 1, 2.5, 0, 2, 1, "complete"),
        Event("interrupt", 2, 3.5, 3, 3.5, 1),  # the user carried on, and this counts once
        Event("turn_end", 2, 6.5, 3, 4, 1, "timeout"),
        Event("backchannel", 3, 8, 7, 7.3, 1),
        Event("turn_rejected", 4, 9, 8.2, 8.4, 1, "noise"),
        Event("turn_end", 5, 12, 10, 12, 1, "closed"),
    ]
    assert [metrics.hear(event) for event in events] == [False, True, False, False, False, False]
    metrics.stepped(0.002)
    expected = {"cutoffs": 0.5, "wait_s": 1.5, "timeouts": 0.5, "rejections": 1 / 3, "unanswered": 0, "step_s": 0.002}
    assert metrics.values() == pytest.approx(expected)
    assert ProxyMetrics().values() == {}


@pytest.mark.parametrize("metric", FINE)
def test_each_proxy_metric_alone_can_end_a_rollout(metric):
    found = decide([step(200, 60), step(900, 100, **{metric: FINE[metric] + 0.4})], CanaryConfig())
    assert found.action == "roll_back"
    assert f": {metric} " in found.reason


def test_one_failure_ends_it_even_in_the_shadow():
    shadow = step(3, 0)
    shadow.challenger.add_call({}, failed=True)
    assert decide([shadow], CanaryConfig()).action == "roll_back"


def test_too_little_traffic_never_promotes():
    assert decide([step(0, 0)], CanaryConfig()).action == "wait"
    assert decide([step(9999, 9999), *[step(50, 50)] * 3], CanaryConfig()).action == "wait"
    assert decide([step(50, 50)] * 3 + [step(900, 900)], CanaryConfig()).action == "promote"
    rng = np.random.default_rng(0)
    assert {simulated_rollout(rng, 0.2, calls=600) for _ in range(20)} == {"wait"}


def test_callers_who_change_between_steps_are_not_blamed_on_the_challenger():
    day = [step(50, 50), step(9500, 500), step(1500, 500), step(2000, 2000, both={"cutoffs": 0.5})]
    assert decide(day, CanaryConfig()).action == "promote"


def test_simulated_rollouts_tell_a_worse_model_from_an_equal_one():
    assert promotions(1.5, 50) == 0
    assert promotions(1, 50) >= 45
