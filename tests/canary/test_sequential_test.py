import numpy as np
import pytest

from support.rollouts import FINE, live_step, pairs, shadow_step
from turncue import Event
from turncue.canary.config import CanaryConfig
from turncue.canary.forecast import Traffic, forecast
from turncue.canary.proxy_metrics import ProxyMetrics
from turncue.canary.sequential_test import decide, decide_unpaired
from turncue.canary.statistics import Pair, StepStatistics

DEFAULTS = CanaryConfig()


def test_a_calls_proxy_metrics():
    metrics = ProxyMetrics()
    heard = [
        (Event("turn_end", 1, 2.5, 0, 2, 1, "complete"), []),
        (Event("interrupt", 2, 3.5, 3, 3.5, 1), ["cutoffs"]),  # the user carried on, and this counts once
        (Event("turn_end", 2, 6.5, 3, 4, 1, "timeout"), []),
        (Event("backchannel", 3, 8, 7, 7.3, 1), []),
        (Event("turn_rejected", 4, 9, 8.2, 8.4, 1, "noise"), []),
        (Event("interrupt", 5, 10.3, 10, 10.3, 1), []),
        (Event("turn_end", 5, 11, 10, 10.5, 1, "complete"), ["false_interrupts"]),
        (Event("interrupt", 6, 22.4, 20, 22.4, 1), []),
        (Event("turn_end", 6, 23.5, 20, 23, 1, "complete"), ["missed_interrupts"]),
        (Event("turn_end", 7, 32, 30, 32, 1, "closed"), []),
    ]
    assert [(event, metrics.hear(event)) for event, _ in heard] == heard
    metrics.stepped(0.002)
    ends = {"cutoffs": 0.25, "wait_s": 1, "timeouts": 0.25, "rejections": 0.2, "unanswered": 0}
    assert metrics.values() == pytest.approx(
        ends | {"false_interrupts": 0.25, "missed_interrupts": 0.2, "step_s": 0.002}
    )
    assert ProxyMetrics().values() == {}


@pytest.mark.parametrize("metric", FINE)
def test_each_proxy_metric_alone_can_end_a_rollout(metric):
    harm = {metric: FINE[metric] + 0.4}
    assert decide([shadow_step(30, **harm)], DEFAULTS).reason.startswith(f"it is worse in the shadow: {metric} ")
    found = decide([shadow_step(300), live_step(75, 25, **harm)], DEFAULTS)
    assert found.action == "roll_back"
    assert found.reason.startswith(f"it is worse on live calls: {metric} ")


def test_one_failure_ends_it_even_in_the_shadow():
    shadow = live_step(3, 0)
    shadow.challenger.add_call({}, failed=True)
    assert decide([shadow], DEFAULTS).action == "roll_back"


def test_no_caller_hears_a_challenger_until_the_shadow_has_proven_it():
    for unproven in (StepStatistics(), shadow_step(30), live_step(9999, 9999)):
        assert decide([unproven], DEFAULTS).action == "wait"
    proven = shadow_step(300)
    assert decide([proven], DEFAULTS).action == "advance"
    assert decide([proven, live_step(75, 25), live_step(25, 24)], DEFAULTS).action == "wait"
    assert decide([proven, live_step(75, 25), live_step(25, 25)], DEFAULTS).action == "promote"


def test_one_endless_call_neither_proves_a_model_nor_condemns_it():
    shadow = shadow_step(30)
    shadow.add_pairs(pairs(turns=100_000))
    assert decide([shadow], DEFAULTS).action == "wait"
    shadow.add_pairs(pairs(turns=100_000, cutoffs=1))
    assert decide([shadow], DEFAULTS).action == "wait"


def test_a_model_at_its_margin_is_proven_no_more_often_than_the_risk_however_often_one_looks():
    """Some callers are cut off far more than others, and by both models."""
    rng, margin, proven = np.random.default_rng(0), DEFAULTS.margins.cutoffs, 0
    for _ in range(60):
        shadow, turns, rates = StepStatistics(), rng.geometric(1 / 6, 400), rng.beta(1, 9, 400)
        both, old, new = (
            rng.poisson(turns * rate) for rate in (0.7 * rates, 0.3 * rates, 0.3 * rates + margin.at(0.1))
        )
        for call in zip(turns.tolist(), (both + old).tolist(), (both + new).tolist(), strict=True):
            shadow.add_pairs({"cutoffs": Pair(*call)})
            if decide([shadow], DEFAULTS).findings["cutoffs"].state == "safe":
                proven += 1
                break
    assert proven <= 60 * DEFAULTS.risk


def test_callers_who_change_between_steps_are_not_blamed_on_the_challenger():
    day = [shadow_step(300), live_step(1500, 500), live_step(2000, 2000, both={"cutoffs": 0.5})]
    assert decide(day, DEFAULTS).action == "promote"


def test_without_pairs_the_live_steps_must_prove_it():
    assert decide_unpaired([live_step(50, 50)], DEFAULTS).action == "advance"
    assert decide_unpaired([live_step(9999, 9999), *[live_step(50, 50)] * 2], DEFAULTS).action == "wait"
    assert decide_unpaired([*[live_step(50, 50)] * 2, live_step(900, 900)], DEFAULTS).action == "promote"


def test_a_forecast_follows_the_traffic_and_then_the_rollouts_own_figures():
    def calls(steps, calls_a_day=300, turns=10):
        return forecast(steps, 0, DEFAULTS, Traffic(calls_a_day, turns, 90, 24)).calls

    assert calls([StepStatistics()], turns=3) > 1.5 * calls([StepStatistics()])
    needed = next(count for count in range(50, 400, 5) if decide([shadow_step(count)], DEFAULTS).action == "advance")
    assert calls([shadow_step(50)]) == pytest.approx(needed - 50 + 100 + 50, abs=10)
    assert calls([shadow_step(300), live_step(30, 20)]) == 5 / 0.25 + 25 / 0.5
    assert calls([StepStatistics()], calls_a_day=1440 * 1000) == 3 * 5 * 1000
