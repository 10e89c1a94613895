"""What an operator sees of a rollout, and `turncue hold` and `resume`, on a real registry."""

import json
import re
import time

import pytest
from typer.testing import CliRunner

from support.rollouts import FINE, serve_calls
from turncue.canary.config import CanaryConfig
from turncue_flows.cli import app
from turncue_flows.rollout import controller, traffic
from turncue_flows.rollout.state import RolloutSpec
from turncue_flows.rollout.store import Store
from turncue_flows.serving.control.follower import Follower
from turncue_flows.serving.control.plan import CallReport, Plan

HOUR_S = 3600


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def server(client):
    spec = RolloutSpec(champion="1", challenger="2", config=CanaryConfig(step_minutes=0))
    follower = Follower("models:/turncue@champion")
    assert Store(client).begin(spec)
    follower.poll()
    return follower


@pytest.fixture
def let_hours_pass(monkeypatch):
    def skip(hours):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + hours * HOUR_S)

    return skip


def gauge(server, name):
    return {tuple(one.labels.values()): one.value for m in server.metrics() if m.name == name for one in m.samples}


def test_a_held_rollout_keeps_its_step_its_calls_and_its_time(client, server, let_hours_pass):
    for _ in range(2):
        assert command("hold").stdout.endswith(
            "shadowing 100 % of calls, and its rollout is held until turncue resume\n"
        )
    let_hours_pass(100)
    serve_calls(server, 300)
    assert (server.plan.trial.step, gauge(server, "turncue_rollout_held")) == (0, {(): 1})
    assert "is held; run turncue resume" in command("deploy", 3).stdout
    assert command("resume").stdout.endswith("goes on\n")
    server.poll()
    assert (server.plan.trial.step, gauge(server, "turncue_rollout_held")) == (1, {(): 0})
    let_hours_pass(71)
    assert controller.reconcile(Store(client))
    let_hours_pass(2)
    server.poll()
    assert "takes no new calls: rolled back: unproven after 72 hours" in server.changes[-1]
    for name in ("hold", "resume"):
        assert str(command(name).exception) == "no rollout is under way, and version 1 is champion"


def test_harm_ends_a_held_rollout(server):
    command("hold")
    serve_calls(server, 50, false_interrupts=0.1)
    assert server.plan == Plan("models:/turncue/1")
    assert "worse in the shadow: false_interrupts 0.100 against 0.000" in server.changes[-1]


def test_status_shows_each_interval_against_its_margin(server):
    serve_calls(server, 40)
    text = command("status").stdout
    assert "In the shadow, on the same 40 calls" in text
    assert re.search(r"\nwait_s +600 ms +600 ms +-(\d+) to \+\1 +110 ms +safe\n", text)
    assert re.search(r"\nfalse_interrupts +0.0 % +0.0 % +-(\d.\d) to \+\1 +0.2 % +unproven\n", text)
    signs = json.loads(command("status", "--json").stdout)["rollout"]["signs"]
    assert {name: one["state"] == "safe" for name, one in signs.items()} == {
        name: ratio < 1 for (name,), ratio in gauge(server, "turncue_rollout_margin_ratio").items()
    }
    serve_calls(server, 200)
    serve_calls(server, 10)
    assert re.search(r"On live calls, 10 of .*\n.*\ncutoffs .* no harm seen\n", command("status").stdout)


def test_the_server_logs_each_change_of_model(server):
    for calls in (200, 25, 25):
        serve_calls(server, calls)
    command("rollback")
    server.poll()
    assert [line.split(" ", 1)[1].replace("models:/turncue/", "") for line in server.changes] == [
        "2 is shadowing 100 % of calls, beside 1",
        "2 is answering 25 % of calls, beside 1",
        "2 is answering 50 % of calls, beside 1",
        "2 takes new calls in place of 1: promoted: "
        "every metric is within its margin on 200 shadowed calls, and 50 live calls show no harm",
        "1 takes new calls in place of 2: rolled back to version 1 by turncue rollback",
    ]


def take_calls(server, hours, each_hour, let_hours_pass):
    for _ in range(hours):
        let_hours_pass(1)
        server.add([CallReport(None, "champion", FINE, False, turns=9, seconds=90)] * each_hour)
    server.poll()


def test_deploy_says_how_long_it_should_take_at_the_last_days_traffic(client, server, let_hours_pass):
    assert "no telling how long" in command("deploy", 2, "--no-wait").stderr
    take_calls(server, 20, 12, let_hours_pass)
    take_calls(Follower("models:/turncue@champion"), 10, 12, let_hours_pass)  # the server was restarted
    done = command("deploy", 2, "--no-wait", "--json")
    forecast = json.loads(done.stdout)["forecast"]
    assert forecast["calls_a_day"] == pytest.approx(288, rel=0.05)
    assert forecast["hours"] == pytest.approx(forecast["calls"] / 12, rel=0.05)
    assert re.fullmatch(r"canary +it should take about \d+ hours from now .* calls, at \d+ a day\n", done.stderr)

    let_hours_pass(25)
    take_calls(server, 1, 1, let_hours_pass)
    assert "But it will be rolled back as unproven in 16 hours" in command("status").stdout
    assert sum(tag.startswith("traffic.") for tag in client.get_registered_model("turncue").tags) == 1


def test_a_servers_first_call_is_not_taken_for_a_flood():
    counts = traffic.CallCounts()
    assert traffic.traffic_of([counts]) is None
    counts.add_call(turns=5, seconds=30)
    assert traffic.traffic_of([counts]).calls_a_day == pytest.approx(1440)
