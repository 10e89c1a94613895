import pytest

from support.bundles import crashing, with_policy
from turncue_flows import registry
from turncue_flows.rollout import deploying, shipping
from turncue_flows.rollout.store import Store
from turncue_flows.storage.workdir import VARIABLE, Workdir


@pytest.fixture(scope="session")
def place(tmp_path_factory):
    """Version 1 is the bundled model, 2 is as good, 3 cuts everyone off, and 4 fails on its third step."""
    folder = tmp_path_factory.mktemp("registry")
    bundles = [
        "bundled",
        with_policy(folder / "same", "low", timeout_s=4),
        with_policy(folder / "eager", "medium", end=0, min_silence_s=0.08),
        crashing(folder / "crashing", 2),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VARIABLE, str(folder / "work"))
        for bundle in bundles:
            deploying.entry_of(str(bundle), Workdir.choose(), unless_champion=False)
        return Workdir.choose()


@pytest.fixture
def client(place, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(place.root))
    client = registry.connect(place)
    client.set_registered_model_alias("turncue", "champion", "1")
    yield client
    if Store(client).rollout():
        shipping.roll_back(Store(client))
    for tag in client.get_registered_model("turncue").tags:
        client.delete_registered_model_tag("turncue", tag)
    for entry in client.search_model_versions():
        for tag in entry.tags.keys() & {"outcome", "replaced", "withdrawn"}:
            client.delete_model_version_tag("turncue", entry.version, tag)
