"""A rollout's state in a real registry, as several processes that come and go would see it."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.bundles import with_policy
from support.commands import turncue
from support.rollouts import serve_calls
from turncue import TurncueError
from turncue.canary.config import CanaryConfig
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import write_rows
from turncue_flows import registry
from turncue_flows.rollout import controller, deploying, shipping, state
from turncue_flows.rollout.store import Store
from turncue_flows.serving.control.follower import Follower
from turncue_flows.serving.control.plan import Plan

QUICK = CanaryConfig(
    steps=[0.5], step_minutes=0, min_pauses=20, min_turns=20, tolerances={"cutoffs": 0.12}, reference=[]
)


@pytest.fixture(scope="module")
def deploy(place, sample_rows, tmp_path_factory):
    write_rows(
        [row for row in sample_rows if len(row.spans) > 1][:30], data := tmp_path_factory.mktemp("t") / "t.parquet"
    )
    test_set = DataConfig(paths=[data])
    return lambda number: deploying.deploy(deploying.entry_of(number, place, False), test_set, QUICK, place, False)


@pytest.fixture
def store(client):
    return Store(client)


def begin(store, champion, challenger, config):
    spec = state.RolloutSpec(champion=champion, challenger=challenger, config=config)
    return store.rollout().spec if store.begin(spec) else None


def test_the_offline_gate_refuses_a_worse_model_and_a_failing_one(client, deploy):
    assert "worse than version 1: cutoffs is" in deploy("3").outcome
    assert "a model fails" in deploy("4").outcome
    assert registry.aliases(client)["champion"] == "1"


@pytest.mark.parametrize(
    ("changes", "failure"),
    [({"interrupt": 1}, "missed_interrupts is"), ({"interrupt": 0}, "false_interrupts is")],
    ids=["deaf", "jumpy"],
)
def test_the_offline_gate_refuses_a_model_that_is_worse_only_over_the_agent(
    client, place, sample_rows, tmp_path, changes, failure
):
    rows = [[row for row in sample_rows if row.label == label][:25] for label in ("complete", "backchannel")]
    write_rows(rows[0] + rows[1], data := tmp_path / "test.parquet")
    entry = deploying.entry_of(str(with_policy(tmp_path / "bundle", "medium", **changes)), place, False)
    outcome = deploying.deploy(entry, DataConfig(paths=[data]), QUICK, place, False).outcome
    assert f"worse than version 1: {failure}" in outcome and "cutoffs" not in outcome


def test_with_nothing_served_the_gate_promotes_and_rollback_undoes_it(client, store, deploy, place):
    assert deploy("2").result == "champion"
    assert turncue("rollback", "--workdir", place.root).stdout == "version 1 is champion again\n"
    assert registry.aliases(client)["champion"] == "1"
    with pytest.raises(TurncueError, match="nothing to go back to"):
        shipping.roll_back(store, "1")


def test_a_rollout_outlives_its_server_and_records_its_evidence(client, store, deploy, place):
    first = Follower("models:/turncue@champion")
    spec = deploy("2").spec
    assert deploy("3").result == "busy"
    serve_calls(first, 200)
    first.stop()

    second = Follower("models:/turncue@champion")
    assert (second.plan.trial.step, second.plan.trial.share) == (1, 0.5)
    assert "version 2 is answering 50 % of calls" in turncue("status", "--workdir", place.root).stdout
    serve_calls(second, 25)
    assert second.plan == Plan("models:/turncue/2")
    verdict = json.loads(client.get_model_version("turncue", "2").tags[f"rollout.{spec.id}.promoted"])
    assert (verdict["calls"]["challenger"], verdict["signs"]["cutoffs"]["state"]) == (225, "safe")
    assert shipping.watch(store, spec).result == "champion"


def test_only_one_of_many_rollouts_begins(store):
    with ThreadPoolExecutor(6) as pool:
        begun = list(pool.map(lambda _: begin(store, "1", "2", QUICK), range(6)))
    assert [spec for spec in begun if spec] == [store.rollout().spec]


def test_a_rollback_wins_over_a_promotion_that_was_decided_meanwhile(client, store):
    begin(store, "1", "2", QUICK)
    stale = store.rollout()
    shipping.roll_back(store)
    later = begin(store, "1", "3", QUICK)
    controller.conclude(store, stale, state.PROMOTED, "too late")
    assert registry.aliases(client)["champion"] == "1"
    assert store.rollout().spec == later


def test_a_rollout_with_no_traffic_ends_in_a_rollback(store):
    spec = begin(store, "1", "2", QUICK.model_copy(update={"max_hours": 1e-9}))
    assert "rolled back: unproven after" in shipping.watch(store, spec).outcome


def test_a_damaged_bundle_is_never_served(client, store, place, tmp_path):
    entry = deploying.entry_of(str(with_policy(tmp_path / "model", "low", timeout_s=5)), place, False)
    Path(urlsplit(entry.source).path, "weights.safetensors").write_bytes(b"half")
    with pytest.raises(TurncueError, match=f"turncue-{entry.version}/weights.safetensors: missing or damaged"):
        deploying.deploy(entry, DataConfig(), QUICK, place, at_once=True)
    follower, spec = Follower("models:/turncue@champion"), begin(store, "1", str(entry.version), QUICK)
    follower.poll()
    assert "weights.safetensors: missing or damaged" in store.verdict(spec)["reason"]
    client.set_registered_model_alias("turncue", "champion", entry.version)
    follower.poll()
    assert follower.plan == Plan("models:/turncue/1")
    assert store.served_versions() == ["1"]
