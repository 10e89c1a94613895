"""During a rolling upgrade, servers of two releases read one rollout."""

import json

import pytest

from turncue import TurncueError
from turncue.canary.config import CanaryConfig
from turncue_flows.rollout.state import RolloutSpec
from turncue_flows.rollout.store import Store


def test_a_rollout_names_its_format_and_a_newer_one_is_refused(client):
    """So a server that cannot pair its shadow's calls takes no part, and does not decide by its own older rules."""
    store = Store(client)
    assert store.begin(RolloutSpec(champion="1", challenger="2", config=CanaryConfig(steps=[0.5])))
    stored = client.get_registered_model("turncue-rollout").tags["terms"]
    assert json.loads(stored)["format_version"] == 2
    client.set_registered_model_tag("turncue-rollout", "terms", json.dumps(json.loads(stored) | {"format_version": 3}))
    with pytest.raises(TurncueError, match="format 3 needs a newer turncue"):
        store.rollout()
    client.set_registered_model_tag("turncue-rollout", "terms", stored)
    assert store.rollout().spec.config.steps == [0.5]
