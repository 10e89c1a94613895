"""What a recipe needs, against what a cluster has."""

import runpy
from types import SimpleNamespace

import pytest

from support.commands import ROOT, turncue
from turncue.core.config import Config
from turncue_flows.compute import nodes
from turncue_flows.compute.nodes import Node
from turncue_flows.compute.room import GB, shortages
from turncue_flows.recipes.pipeline.needs import needs_of
from turncue_flows.recipes.pipeline.weight_counts import Counts, counts_of
from turncue_flows.recipes.recipe import built_in, load_recipe

STAGES = ["ingest", "label", "version", "scenes", "features", "train", "export", "evaluate", "register", "canary"]
HEAD = Node(8 * GB, 500 * GB, is_head=True)


@pytest.fixture(scope="module")
def sizes():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/sizes.py")))


@pytest.fixture(scope="module")
def papers(sizes, tmp_path_factory):
    return {name: sizes.sizes_of(name, tmp_path_factory.mktemp("configs")) for name in sizes.RECIPES}


@pytest.fixture(scope="module")
def first_shortage(sizes, tmp_path_factory):
    """Of turnfsm-7b."""
    counts = counts_of(sizes.published("turnfsm-7b", tmp_path_factory.mktemp("configs")))

    def find(machines, *settings, hours=0, has_s3=True, on_accelerators=True):
        needs = needs_of(load_recipe("turnfsm-7b", settings), STAGES, counts, hours, on_accelerators)
        return next(shortages(needs, machines, has_s3), None)

    return find


def test_the_documented_sizes_are_the_computed_ones(sizes, papers):
    assert sizes.table(papers) in (ROOT / "docs/operate.md").read_text()


@pytest.mark.parametrize(
    ("accelerator", "name"),
    [("nvidia", "turnfsm-7b"), ("ascend", "turnfsm-7b"), ("nvidia", "hithink-1.7b"), ("nvidia", "tape-4b")],
)
def test_the_charts_values_fit_the_papers_recipes(sizes, papers, accelerator, name):
    def amount(quantity):
        return int(quantity.removesuffix("Gi")) * 2**30

    training, needed = sizes.chart_values(accelerator, name), papers[name]
    head, workers = training["head"], training["workers"]
    assert workers["count"] * workers["devices"] == load_recipe(training["recipe"]).compute.workers
    assert amount(workers["resources"]["memory"]) > 2 * needed.worker_memory
    assert amount(training["disk"]) > needed.worker_disk
    assert amount(head["resources"]["memory"]) > 2 * needed.head_memory
    assert amount(head["disk"]) > needed.head_disk
    assert 3600 * training["maxHours"] > 4 * (needed.training_s + needed.export_s)


def test_weights_are_counted_as_their_makers_count_them(sizes, tmp_path):
    assert counts_of(sizes.published("tape-4b", tmp_path)).shipped == 4_022_468_096
    assert [*counts_of(sizes.published("turnfsm-7b", tmp_path)).pretrained.values()] == [7_615_616_512]


def test_each_thing_that_is_too_small_is_named(first_shortage):
    pod = Node(256 * GB, 300 * GB, 8, 80 * GB)
    assert first_shortage([HEAD, pod, pod], hours=1000) is None
    for change, words in [
        ({"memory": 24 * GB}, "of memory for 8 workers on a machine that has 24.0 GB"),
        ({"disk": 50 * GB}, "of disk for 8 workers on a machine that has 50.0 GB"),
        ({"device_memory": 6 * GB}, "of memory on each accelerator"),
    ]:
        line = first_shortage([HEAD, pod, pod._replace(**change)])
        assert line.startswith("train needs ") and words in line
    small = HEAD._replace(disk=50 * GB)
    assert first_shortage([small, pod, pod]) is None
    assert first_shortage([small, pod, pod], hours=1000).endswith("of disk, and the head has 50.0 GB")
    assert "by train the workdir needs" in first_shortage([HEAD._replace(disk=200 * GB), pod, pod], has_s3=False)
    assert first_shortage([HEAD, pod, pod], "compute.zero_stage=0").startswith("train needs ")


def test_a_cluster_that_may_grow_or_has_other_machines_is_not_refused(first_shortage):
    pod = Node(256 * GB, 300 * GB, 8, 80 * GB)
    assert first_shortage([HEAD]) is None
    assert first_shortage([HEAD, pod]) is None
    assert first_shortage([HEAD, pod, pod, pod._replace(memory=GB)]) is None


@pytest.mark.parametrize("name", [name for name in built_in() if not name.endswith(("b", "ascend"))])
def test_a_laptop_takes_every_small_recipe(name):
    """With 10 hours of audio, and a model as large as any of them has."""
    recipe, weights = load_recipe(name), 135_000_000
    trains = [stage for stage in ("encoder", "align", "train", "tune") if isinstance(getattr(recipe, stage, 0), Config)]
    counts = Counts(weights, dict.fromkeys(trains, (weights, weights)), {}, 768)
    needs = needs_of(recipe, [*STAGES[:5], *trains, *STAGES[6:]], counts, 10, on_accelerators=False)
    assert not list(shortages(needs, [Node(8 * GB, 25 * GB, 4, is_head=True)], has_s3=False))


def test_a_machine_keeps_to_its_stated_limits_and_to_the_room_that_downloads_leave(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    (cached := tmp_path / "hub/models--maker--half/snapshots").mkdir(parents=True)
    (cached / "weights").write_bytes(bytes(500))
    monkeypatch.setenv(nodes.MEMORY_VARIABLE, "7000")
    monkeypatch.setenv(nodes.DISK_VARIABLE, "9000")
    downloads = {"maker/half": 1000, "maker/absent": 2000, str(tmp_path): 4000}
    assert nodes.this_machine(tmp_path / "work/stage", downloads)[:2] == (7000, 6500)


@pytest.mark.slow
def test_a_run_is_refused_in_one_line_before_any_work(cluster, tmp_path):
    arguments, small = ["run", "--workdir", tmp_path, "--until", "features"], cluster | {nodes.MEMORY_VARIABLE: "1000"}
    done = turncue(*arguments, env=small)
    assert done.returncode == 1
    assert done.stderr.startswith("turncue: quickstart cannot finish here: ") and done.stderr.count("\n") == 1
    assert [file.name for file in tmp_path.glob("stages/ingest-*/*")] == ["lock"]
