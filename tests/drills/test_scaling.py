import asyncio
import os
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext, suppress

import psutil
import pytest

from support.commands import wait_for
from support.server import samples, served
from support.traffic import LiveCall
from turncue_flows.serving.loadtest.runner import calls_to_play
from turncue_flows.serving.loadtest.traffic import TARGET_S, trial
from turncue_flows.serving.settings import ServerSettings

BEHIND_HAPROXY = ["--ingress", "haproxy", "--host", "0.0.0.0", "--no-auth"]
# By default HAProxy cuts calls 120 s after a reload, and Ray 35 s after it decides to remove a replica.
PAST_A_RELOAD_S, PAST_A_DRAIN_S = 135, 60


def streams_by_replica(address):
    time.sleep(1.5)  # replicas report once a second
    return {sample.labels["replica"]: sample.value for sample in samples(address, "open_streams")}


def admitted(address, audio):
    return wait_for(lambda: ((call := LiveCall(address, audio)).is_admitted and call) or time.sleep(1))


def test_2_replicas_go_from_one_to_three_and_back_and_no_call_is_cut(two_turns, tmp_path, show):
    options = ["--max-streams", 10, "--max-replicas", 3, "--set", "scale_down_s=5", "--workdir", tmp_path]
    with served(*BEHIND_HAPROXY, *options) as (_, address):
        assert len(streams_by_replica(address)) == 1
        calls = [admitted(address, two_turns) for _ in range(24)]
        assert len(streams_by_replica(address)) == 3
        grown = time.monotonic()

        # The first call and the last few are on three replicas between them, and are few enough for one.
        long_calls = [calls[0], *calls[-4:]]
        for call in calls[1:-4]:
            call.assert_whole()
        assert sum(map(bool, streams_by_replica(address).values())) > 1
        time.sleep(25)
        before = streams_by_replica(address)
        late_calls = [admitted(address, two_turns) for _ in range(3)]
        assert sorted(count - before[name] for name, count in streams_by_replica(address).items())[-1] == 3
        for call in late_calls:
            call.assert_whole()

        time.sleep(max(PAST_A_DRAIN_S, grown + PAST_A_RELOAD_S - time.monotonic()))
        for call in long_calls:
            call.assert_whole()
        wait_for(lambda: len(streams_by_replica(address)) == 1)
    show(f"27 calls were whole, the longest {calls[0].seconds:.0f} s")


def test_2_a_call_that_outlasts_the_drain_is_closed_and_not_cut(two_turns, tmp_path, show):
    options = ["--max-streams", 4, "--max-replicas", 2, "--set", "scale_down_s=5", "--set", "drain_s=40"]
    with served(*BEHIND_HAPROXY, *options, "--workdir", tmp_path) as (_, address):
        calls = [admitted(address, two_turns) for _ in range(5)]
        for call in calls[1:-1]:
            call.hang_up()
        (closed,) = wait_for(lambda: [call for call in (calls[0], calls[-1]) if call.was_cut])
        assert closed.close_code == 1012
    show(f"it got 1012 after {closed.seconds:.0f} s")


def test_3_a_killed_replica_costs_only_its_own_streams(two_turns, tmp_path, show):
    options = ["--max-replicas", 2, "--set", "min_replicas=2", "--workdir", tmp_path]
    with served(*BEHIND_HAPROXY, *options) as (server, address):
        wait_for(lambda: len(streams_by_replica(address)) == 2)
        calls = [admitted(address, two_turns) for _ in range(10)]
        before = streams_by_replica(address)
        family = psutil.Process(server.pid).children(recursive=True)
        next(process for process in family if "turncue:detector" in " ".join(process.cmdline())).kill()
        killed = time.monotonic()
        (successor,) = wait_for(lambda: streams_by_replica(address).keys() - before.keys())
        back_s = time.monotonic() - killed
        calls += [admitted(address, two_turns) for _ in range(4)]
        after = wait_for(lambda: len(now := streams_by_replica(address)) == 2 and now)
        assert after[successor] > 0
        (lost,) = before.keys() - after.keys()
        assert 0 < before[lost] == sum(call.was_cut for call in calls) < 10
        for call in calls:
            call.was_cut or call.assert_whole()
    show(f"{before[lost]:.0f} of 10 streams were lost, and a new replica was ready after {back_s:.0f} s")


@contextmanager
def held_to_half_a_core(server):
    """All of its processes share one core with a busy loop. The callers keep to the other cores."""
    shared, *others = everywhere = sorted(os.sched_getaffinity(0))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            os.sched_setaffinity(busy.pid, [shared])
            for process in psutil.Process(server.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess, ProcessLookupError):
                    for thread in process.threads():
                        with suppress(ProcessLookupError):
                            os.sched_setaffinity(thread.id, [shared])
            os.sched_setaffinity(0, others or everywhere)
            yield
        finally:
            busy.kill()
            os.sched_setaffinity(0, everywhere)


@pytest.mark.parametrize("cpu", ["two cores", "half a core"])
def test_6_at_twice_max_streams_admitted_streams_keep_their_latency(cpu, tmp_path, show):
    tried, audio = 2 * ServerSettings().max_streams, calls_to_play()
    held = held_to_half_a_core if cpu == "half a core" else nullcontext
    least_admitted = 50 if cpu == "half a core" else 100  # half of a core without AVX-512 holds about 80
    with served("--workdir", tmp_path) as (server, address), held(server):
        outcome = asyncio.run(trial(f"ws://{address}/v1/stream", audio, 0.08, tried))
    show(f"{outcome.admitted} of {tried} streams were admitted, with a p99 of {1000 * outcome.p99_s:.0f} ms")
    assert outcome.admitted + len(outcome.refusals) == tried
    assert least_admitted <= outcome.admitted <= tried // 2
    assert outcome.p99_s < TARGET_S
    assert max(outcome.refusals) < 1.5


def test_6_a_replica_that_lags_gets_another_long_before_max_streams(tmp_path, show):
    options = ["--max-replicas", 2, "--set", "max_lag_s=0.002", "--workdir", tmp_path]
    with served(*BEHIND_HAPROXY, *options) as (_, address):
        assert len(streams_by_replica(address)) == 1
        outcome = asyncio.run(trial(f"ws://{address}/v1/stream", calls_to_play(), 0.08, 200, seconds=20))
        wait_for(lambda: len(streams_by_replica(address)) == 2, 60)
    assert outcome.refusals
    assert not outcome.was_cut_short
    show(f"it came at {outcome.admitted} streams")
