from turncue_flows.registry.tracking import Tracker
from turncue_flows.storage.workdir import Workdir


def test_any_table_of_patterns_is_kept_as_one_parameter(tmp_path):
    weights, sources = {"synthetic*": 0.1, "calls": 1}, {"calls (EU)": {"copies": 2}}
    settings = {"train": {"epochs": 2, "new_weights": weights}, "data": {"sources": sources}}
    tracker = Tracker(Workdir(tmp_path), "identity", "recipe", settings)
    assert tracker.client.get_run(tracker.run_id).data.params == {
        "train.epochs": "2",
        "train.new_weights": str(weights),
        "data.sources": str(sources),
    }
