"""During a rolling upgrade, servers of the earlier release read the rollout, and refuse any key they do not know."""

import json

from turncue.canary.config import CanaryConfig
from turncue_flows.rollout.state import RolloutSpec
from turncue_flows.rollout.store import Store


def test_a_rollout_is_stored_with_the_keys_of_format_1_and_no_other(client):
    config = CanaryConfig(min_pauses=1, min_turns=1, reference=["calls/"], steps=[0.5])
    assert Store(client).begin(RolloutSpec(champion="1", challenger="2", config=config))
    stored = json.loads(client.get_registered_model("turncue-rollout").tags["terms"])
    assert stored["format_version"] == 1
    assert set(stored) == {"format_version", "id", "champion", "challenger", "started", "config"}
    assert set(stored["config"]) == {
        *("tolerances", "shadow", "steps", "step_calls", "step_minutes"),
        *("max_hours", "risk", "margins", "max_test_rows"),
    }
    assert set(stored["config"]["tolerances"]) == {
        *("cutoffs", "cutoffs_at_300ms", "mean_wait_s", "turns_ended"),
        *("noise_accepted", "missed_interrupts", "false_interrupts"),
    }
    assert set(stored["config"]["margins"]) == {"cutoffs", "wait_s", "timeouts", "rejections", "unanswered", "step_s"}
    assert Store(client).rollout().spec.config.steps == [0.5]
