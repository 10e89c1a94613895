import json
import pkgutil
import re
import shutil
import subprocess
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

from support.commands import BIN, ROOT, contents, environment, turncue
from turncue import Detector
from turncue.bundle import read_manifest
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import write_rows
from turncue_flows import registry
from turncue_flows.recipes.pipeline.stages.shipping import scored_on
from turncue_flows.recipes.recipe import load_recipe
from turncue_flows.rollout import shipping
from turncue_flows.rollout.store import Store
from turncue_flows.storage.workdir import Workdir

STAGES = [
    "ingest",
    "label",
    "version",
    "scenes",
    "encoder",
    "features",
    "align",
    "train",
    "export",
    "evaluate",
    "register",
    "canary",
]


@pytest.fixture
def client(first_run, workdir):
    return registry.connect(Workdir(workdir))


def unchanged(printed):
    return [line.split()[0] for line in printed.splitlines() if "[unchanged]" in line]


@pytest.fixture
def store(client):
    return Store(client)


def test_a_run_ends_in_a_champion_that_names_its_origins(first_run, client, workdir, monkeypatch):
    assert (first_run["version"], first_run["aliases"]) == (1, ["challenger", "champion"])
    entry, manifest = client.get_model_version("turncue", "1"), read_manifest(Path(first_run["bundle"]))
    assert entry.tags["data_hash"] == manifest.data_hash == first_run["data_hash"]
    assert (entry.tags["recipe"], entry.tags["code_version"][:5]) == ("tiny", "0.1.0")
    assert json.loads(entry.tags["metrics"]) == first_run["metrics"] == manifest.metrics
    stored = client.download_artifacts(entry.run_id, f"{entry.tags['identity']}/recipe.yaml")
    assert load_recipe(stored).train.max_steps == 60
    monkeypatch.setenv("TURNCUE_WORKDIR", str(workdir))
    assert Detector.load("models:/turncue/1").manifest == manifest


def test_curves_reach_mlflow_while_training_goes_on(first_run, client):
    entry = client.get_model_version("turncue", "1")
    losses = client.get_metric_history(entry.run_id, "turnfsm/train/loss")
    assert sorted(point.step for point in losses) == list(range(1, 61))
    assert len(client.get_metric_history(entry.run_id, "turnfsm/align/loss")) == 4
    dev_losses = client.get_metric_history(entry.run_id, "turnfsm/train/dev_loss")
    assert sorted(point.step for point in dev_losses) == [15, 30, 45]
    stages = Path(first_run["bundle"]).parents[1]
    ended = min(file.stat().st_mtime for file in stages.glob("train-*/stage.json"))
    assert max(point.timestamp for point in losses) < 1000 * ended


def test_a_run_names_its_dataset_and_its_model_in_mlflow(first_run, client, workdir, tmp_path):
    entry = client.get_model_version("turncue", "1")
    found = client.search_runs(
        [client.get_run(entry.run_id).info.experiment_id], f"dataset.digest = '{first_run['data_hash']}'"
    )
    (run,) = (run for run in found if run.info.run_id == entry.run_id)
    inputs = {given.tags[0].value: given.dataset for given in run.inputs.dataset_inputs}
    assert inputs.keys() == {"training", "validation", "testing"}
    assert json.loads(inputs["testing"].profile)["num_rows"] == first_run["metrics"]["counts"]["clips"]
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["mlflow.dataset_source"]
    restored = pkgutil.resolve_name(declared["turncue"]).from_json(inputs["training"].source).load(tmp_path / "data")
    assert contents(Path(restored)) == contents(workdir / "datasets" / first_run["data_hash"])
    model = client.get_logged_model(client.get_run(entry.run_id).outputs.model_outputs[0].model_id)
    (wait,) = (one for one in model.metrics if one.key == f"turnfsm/{entry.tags['test_set']}/turns_ended")
    assert (wait.value, wait.dataset_digest) == (first_run["metrics"]["turns_ended"], first_run["data_hash"])


def test_scores_share_a_name_only_if_they_are_of_the_same_test_rows(tiny_recipe):
    def name(*overrides, digest="a", train=100):
        dataset = SimpleNamespace(summary={"test_digest": digest, "splits": {"train": train, "test": 10}})
        return scored_on(SimpleNamespace(recipe=load_recipe(str(tiny_recipe), overrides), results={"version": dataset}))

    assert name() == name("train.epochs=3", "evaluate.max_test_rows=11", train=200)
    assert len({name(), name(digest="b"), name("evaluate.max_test_rows=9")}) == 3


def test_each_stage_saves_only_what_it_trains(run_tiny, first_run):
    stages = run_tiny("--until", "train")["stages"]
    saved = {name: load_file(f"{stages[name]}/trained.safetensors") for name in ("encoder", "align", "train")}
    assert {name.split(".")[1] for name in saved["align"]} == {"adapter"}
    assert {name.split(".")[1] for name in saved["train"]} == {"adapter", "backbone", "probe_embedding", "head"}
    shipped = load_file(f"{first_run['bundle']}/weights.safetensors")
    encoder = [name for name in shipped if name.startswith("encoder.")]
    assert encoder
    assert all(torch.equal(shipped[name], saved["encoder"][name]) for name in encoder)


def test_dvc_restores_the_dataset_and_its_splits_share_no_speaker(first_run, workdir):
    dataset = workdir / "datasets" / first_run["data_hash"]
    before = contents(dataset)
    shutil.rmtree(dataset)
    subprocess.run([BIN / "dvc", "checkout", f"{dataset.name}.dvc"], cwd=dataset.parent, check=True)
    assert contents(dataset) == before
    speakers = [
        set(pq.read_table(sorted(dataset.glob(f"{split}-*")))["speaker"].drop_null().to_pylist())
        for split in ("train", "dev", "test")
    ]
    assert all(speakers)
    assert sum(map(len, speakers)) == len(set.union(*speakers))


def test_a_second_run_skips_every_stage(run_tiny, first_run):
    again = run_tiny()
    assert unchanged(again["printed"]) == STAGES
    assert (again["version"], again["bundle"]) == (first_run["version"], first_run["bundle"])


def test_the_same_data_under_another_name_is_the_same_dataset(run_tiny, first_run, tmp_path):
    copy = shutil.copy(min(sample_corpus().glob("*.parquet")), tmp_path)
    again = run_tiny("--data", copy, "--set", f"storage={tmp_path}/remote")
    assert unchanged(again["printed"]) == STAGES[3:]
    assert list((tmp_path / "remote").rglob(f"{first_run['data_hash'][2:]}.dir"))


def test_a_model_that_fails_the_gate_is_told_why_and_its_run_fails(run_tiny, client):
    champion = client.get_model_version_by_alias("turncue", "champion").version
    failed = run_tiny("--set", "gate={min_turns_ended: 1, max_mean_wait_s: 0.001}", status=1)
    assert failed["aliases"] == ["challenger"]
    assert ", and gate.m" in failed["gate_failures"][0]
    assert failed["gate_failures"][0] in failed["printed"]
    assert client.get_model_version_by_alias("turncue", "champion").version == champion


def test_a_served_champion_gets_a_canary_and_no_run_brings_a_withdrawn_model_back(run_tiny, client, store):
    store.announce_server("test", "1")
    waiting = run_tiny("--set", "gate.max_mean_wait_s=8")
    assert waiting["aliases"] == ["challenger"]
    assert store.rollout().spec.challenger == str(waiting["version"])
    assert (
        json.loads(client.get_model_version("turncue", waiting["version"]).tags["offline_gate"])["clips"]
        == waiting["metrics"]["counts"]["clips"]
    )
    shipping.roll_back(store)
    store.remove_server("test")
    # Under another gate it is a new version, and still the model that was withdrawn.
    again = run_tiny("--set", "gate.max_mean_wait_s=7", status=1)
    assert f"same model as version {waiting['version']}, which was rolled back" in again["outcome"]
    assert registry.aliases(client)["champion"] == "1"


def test_a_runs_last_lines_give_the_shipped_figures_and_a_verdict(first_run):
    metrics, last = first_run["metrics"], first_run["printed"].split("Try it:")[-1]
    assert re.search(rf"this model .* {100 * metrics['turns_ended']:.1f} %\na silence timer .* 600 ms", last)
    assert re.search(
        r"Verdict: .* a silence timer.*\nVerdict: .* the bundled model.*\nVersion 1: became the first", last
    )
    assert "at 300 ms" not in first_run["printed"]


def test_a_run_says_when_it_could_not_calibrate(first_run):
    assert re.search(r"not calibrated: the dev split has \d+ pauses inside turns, and needs \d+", first_run["printed"])


def test_a_runs_report_holds_no_callers_audio(first_run, client):
    entry = client.get_model_version("turncue", "1")
    page = Path(client.download_artifacts(entry.run_id, f"{entry.tags['identity']}/report.html")).read_text()
    assert "<table" in page and "data:audio" not in page


def test_a_run_on_the_sample_corpus_moves_no_alias(run_tiny, client):
    before = registry.aliases(client)
    run = run_tiny("--data", min(sample_corpus().glob("*.parquet")), "--set", "gate.max_mean_wait_s=6")
    assert registry.aliases(client) == before
    assert f"turncue deploy {run['version']} would" in run["printed"]


@pytest.mark.slow
def test_a_first_run_on_few_calls_leaves_the_bundled_model_as_champion(cluster, sample_rows, tmp_path, monkeypatch):
    turns = {row.speaker: row for row in sample_rows if row.label == "complete" and row.duration > 2}
    write_rows(list(turns.values())[:3], tmp_path / "calls.parquet")
    brief = ["train={max_steps: 2, dev_examples: 2}", "scenes={copies: 1, overlap_hours: 0}", "gate.max_mean_wait_s=9"]
    for _ in range(2):
        done = turncue("run", "--data", "calls.parquet", *(f"--set={one}" for one in brief), env=cluster, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        monkeypatch.setenv("TURNCUE_WORKDIR", str(tmp_path / ".turncue"))
        assert Detector.load("models:/turncue@champion").manifest == Detector.load().manifest
        assert re.search(r"Verdict: cannot tell it from the bundled model; at least [\d,]+ more turns", done.stdout)
        assert "thresholds are the lever, more than training: turncue calibrate" in done.stdout
        assert "about 49 more finished turns (it has 1)" in done.stdout
    print(done.stderr, done.stdout)


def test_restore_finds_the_dataset_with_no_remote(first_run, workdir, tmp_path):
    assert turncue("restore", "1", "dataset", "--workdir", workdir, cwd=tmp_path).returncode == 0
    assert contents(tmp_path / "dataset") == contents(workdir / "datasets" / first_run["data_hash"])


def test_bad_rows_are_listed_on_every_run(run_tiny, tmp_path):
    (tmp_path / "list.csv").write_text("audio\ngone.wav\n")
    arguments = ["--data", min(sample_corpus().glob("*.parquet")), "--data", tmp_path / "list.csv", "--until", "ingest"]
    for _ in range(2):
        assert f"{tmp_path}/list.csv line 2: gone.wav: no such file" in run_tiny(*arguments)["printed"]


@pytest.mark.slow
def test_ray_job_submit_fine_tunes_the_bundled_model(cluster, tmp_path):
    run = ["turncue", "run", "--data", min(sample_corpus().glob("*.parquet")), "--workdir", tmp_path / "work", "--json"]
    run += ["--set", "train.max_steps=2", "--set", "train.dev_examples=8", "--set", "scenes.copies=1"]
    outside = environment(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=cluster["RAY_AUTH_TOKEN"])
    submit = [BIN / "ray", "job", "submit", "--address", cluster["DASHBOARD"], "--", *run]
    done = subprocess.run(submit, env=outside, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"bundle"')))
    assert "encoder   not part of this recipe" in done.stdout
    assert result["metrics"]["turns_ended"] >= 0.9
    assert result["metrics"]["before"]["turns_ended"] >= 0.9
    detect = turncue("detect", tmp_path / "gone.wav", "--model", result["model"], "--workdir", tmp_path / "work")
    assert detect.stderr == f"turncue: {tmp_path}/gone.wav: no such file or directory\n"
