"""Admission and autoscaling, on a clock of the tests' own."""

import asyncio
from types import SimpleNamespace

import pytest

from turncue_flows.serving import autoscaling
from turncue_flows.serving.replica import admission as module
from turncue_flows.serving.replica.admission import Admission
from turncue_flows.serving.settings import ServerSettings

LIMIT_S = 0.01


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def lagging(clock):
    def run(admission, lag_s, seconds):
        for _ in range(round(seconds / 0.02)):
            clock.now += 0.02
            admission.measured(lag_s)

    return run


def holding(streams):
    admission = Admission(ServerSettings(max_streams=1000, max_lag_s=LIMIT_S))
    for _ in range(streams):
        admission.opened()
    return admission


def has_room(admission):
    return asyncio.run(admission.wait_for_room())


@pytest.mark.parametrize(
    ("streams", "lag", "load"), [(200, 0.1, 0.2), (200, 0.7, 0.7), (200, 1.1, 1.1), (1000, 0.1, 1), (4, 50, 0.004)]
)
def test_the_load_is_by_streams_or_by_lag_and_at_one_it_refuses(lagging, streams, lag, load):
    lagging(admission := holding(streams), lag * LIMIT_S, 30)
    assert admission.load == pytest.approx(load, rel=0.01)
    assert has_room(admission) == (load < 1)


def test_a_quiet_moment_opens_no_room_and_a_stall_is_soon_forgotten(lagging):
    lagging(admission := holding(200), 1.2 * LIMIT_S, 30)
    lagging(admission, 0.7 * LIMIT_S, 1)
    assert not has_room(admission)
    lagging(admission, 0.3 * LIMIT_S, 30)
    lagging(admission, 1, 1)
    assert admission.load == 2
    lagging(admission, 0.3 * LIMIT_S, 4)
    assert has_room(admission)


@pytest.mark.parametrize(("lag_after", "admitted"), [(0, 199), (2, 100)])
def test_a_burst_is_let_in_by_parts_until_the_lag_shows(lagging, lag_after, admitted):
    admission = holding(0)

    async def arrive():
        if await admission.wait_for_room():
            admission.opened()

    async def burst():
        arrivals = [asyncio.create_task(arrive()) for _ in range(199)]
        await asyncio.sleep(0)
        assert admission.open_streams == 100
        lagging(admission, lag_after * LIMIT_S, 0.6)
        await asyncio.gather(*arrivals)

    asyncio.run(burst())
    assert admission.open_streams == admitted


def test_those_of_a_burst_who_could_not_get_in_soon_are_refused_at_once(clock):
    async def burst(admission):
        arrivals = [asyncio.create_task(admission.wait_for_room()) for _ in range(300)]
        await asyncio.sleep(0)
        return [arrival.result() for arrival in arrivals if arrival.done()]

    assert asyncio.run(burst(holding(100))) == [False] * 200


@pytest.mark.parametrize(("loads", "needed"), [({}, 3), ({"a": 0.3}, 0.5), ({"a": 1.2, "b": 0.6}, 3)])
def test_replicas_are_enough_to_bring_each_to_the_target_load(loads, needed):
    config = SimpleNamespace(get_target_ongoing_requests=lambda: 0.6)
    context = SimpleNamespace(aggregated_metrics={autoscaling.LOAD: loads}, target_num_replicas=3, config=config)
    assert autoscaling.replicas_needed(context)[0] == pytest.approx(needed)
