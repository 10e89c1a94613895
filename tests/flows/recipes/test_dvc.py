"""The DVC pipelines: as committed, as generated for a user, and under DVC's own commands."""

import csv
import json
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from support.commands import BIN, ROOT, environment, json_lines, turncue
from turncue import Detector, TurncueError
from turncue.corpus.sample import sample_corpus
from turncue_flows.cli.dvc import generate
from turncue_flows.recipes.dvc_pipeline import generating
from turncue_flows.recipes.pipeline.flow import FLOWS
from turncue_flows.recipes.pipeline.run import Run
from turncue_flows.recipes.recipe import load_recipe
from turncue_flows.registry.tracking import flattened
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.records import fingerprint
from turncue_flows.storage.workdir import Workdir

COMMITTED = {".": "quickstart", "pipelines/hithink": "hithink-small", "pipelines/tape": "tape-small"}


def read(path):
    return yaml.safe_load(Path(path).read_text())


@pytest.mark.parametrize(("folder", "name"), COMMITTED.items())
def test_the_committed_pipelines_are_what_the_flow_generates(folder, name, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / folder)
    remedy = f"in {folder}, run: turncue dvc generate {name} --force"
    recipe = load_recipe("params.yaml")
    assert read("params.yaml") == generating.params_of(load_recipe(name)) == generating.params_of(recipe), remedy
    assert read("dvc.yaml") == generating.pipeline_of(recipe, Workdir(tmp_path)), remedy


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's own repository."""
    (tmp_path / ".dvc").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNCUE_WORKDIR", str(tmp_path / ".turncue"))
    return tmp_path


def changed(section, key):
    """Without validation, so that any number or switch can be changed alone."""
    name, _, rest = key.partition(".")
    value = section.get(name) if isinstance(section, dict) else getattr(section, name)
    new = changed(value, rest) if rest else not value if isinstance(value, bool) else value + 1
    return section | {name: new} if isinstance(section, dict) else section.model_copy(update={name: new})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["small", "hithink-small", "tape-small"])
def test_dvc_watches_every_number_that_would_rerun_a_stage(name, project):
    generate(name)
    recipe, stages, workdir = load_recipe("params.yaml"), read("dvc.yaml")["stages"], Workdir(project)
    first = Run(recipe, workdir, Mirror(project), ExitStack())

    def settings(recipe):
        first.recipe = recipe  # the run has found its data once
        return {one.name: fingerprint(one.settings(first)) for one in FLOWS[recipe.kind].stages if one.name in stages}

    before, reruns = settings(recipe), set()
    for key, value in flattened(read("params.yaml")):
        if isinstance(value, int | float):
            after = settings(changed(recipe, key))
            reruns |= {(key, stage) for stage in before if after[stage] != before[stage]}
    assert {("train.epochs", "train"), ("data.dev_share", "version")} <= reruns
    for key, stage in reruns:
        assert any(f"{key}.".startswith(f"{watched}.") for watched in stages[stage]["params"]), (key, stage)
    assert not {"train", "compute", "compute.threads", "gate"} & set(stages["evaluate"]["params"])


def test_a_users_pipeline_follows_their_recipe_and_data(project):
    generate("demo", ["calls", "s3://bucket/noises"], ["align=null"])
    stages = read("dvc.yaml")["stages"]
    assert read("params.yaml")["data"]["paths"] == ["calls", "s3://bucket/noises"]
    assert stages["ingest"]["deps"] == ["${data.paths[0]}", "${data.paths[1]}"]
    assert "encoder" in stages and "align" not in stages and "align" in stages["train"]["params"]
    assert stages["features"]["deps"] == ["results/stages/scenes.json", "results/stages/encoder.json"]
    more = load_recipe("params.yaml", data=["a", "b", "c"])
    assert generating.unwatched(more, Workdir(project), "ingest") == ["${data.paths[2]}"]


def test_generating_loses_nothing_that_a_user_wrote(project):
    Path("dvc.yaml").write_text("stages: {}\n")
    with pytest.raises(TurncueError, match=r"dvc\.yaml: was not generated"):
        generate("tape-small")
    generate("tape-small", force=True)
    edited = Path("params.yaml").read_text().replace("seed: 0", "seed: 7  # lucky")
    Path("params.yaml").write_text(saved := edited.replace("\n", "\r\n"), "utf-8-sig", newline="")
    with pytest.raises(TurncueError, match=r"params\.yaml: exists"):
        generate("tape-small")
    generate()
    assert Path("params.yaml").read_bytes().decode("utf-8-sig") == saved
    shutil.rmtree(".dvc")
    with pytest.raises(TurncueError, match="run dvc init first"):
        generate()


def test_callers_audio_is_kept_out_of_git(project):
    subprocess.run(["git", "init", "--quiet"], check=True)
    Path("calls").mkdir()
    Path("calls/one.wav").touch()
    recipe = load_recipe("quickstart", data=["s3://bucket/calls", project.parent / "elsewhere", "calls"])
    with pytest.raises(TurncueError, match=r"^calls: dvc exp run would commit"):
        generating.check_kept_from_git(recipe)
    Path(".gitignore").write_text("calls/\n")
    generating.check_kept_from_git(recipe)


@pytest.fixture
def clone(tmp_path):
    """Of the last commit."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    for setting in (["user.name", "test"], ["user.email", "test@example.com"]):
        subprocess.run(["git", "config", *setting], cwd=tmp_path / "clone", check=True)
    return tmp_path / "clone"


def dvc(clone, *arguments, env=None):
    env = (env or environment()) | {"DVC_SITE_CACHE_DIR": str(clone.with_name("site"))}
    done = subprocess.run([BIN / "dvc", *arguments], cwd=clone, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "does not watch" not in done.stderr
    return done.stdout


def stages_run(printed):
    return [line.split("'")[1].split(":")[-1] for line in printed.splitlines() if line.startswith("Running stage")]


@pytest.mark.parametrize(
    ("folder", "edge"),
    [
        (".", '"features" -> "train"'),
        pytest.param("pipelines/hithink", '"filter" -> "version"', marks=pytest.mark.slow),
        pytest.param("pipelines/tape", '"windows" -> "train"', marks=pytest.mark.slow),
    ],
)
def test_dvc_reads_each_pipeline_in_a_fresh_clone_and_sees_no_other(clone, folder, edge):
    edges = dvc(clone, "--cd", folder, "dag", "--dot")
    assert edge in edges and "dvc.yaml" not in edges
    assert generating.repository(clone / folder) == clone


BRIEF = ["scenes.copies=1", "scenes.overlap_hours=0", "train.max_steps=4", "train.dev_examples=4"]
BRIEF += ["train.checkpoint_steps=2", "evaluate.max_dev_rows=5", "evaluate.max_test_rows=20"]


@pytest.mark.slow
def test_the_documented_commands_in_a_fresh_clone(clone, cluster):
    (clone / "calls").mkdir()
    shutil.copy(min(sample_corpus().glob("*.parquet")), clone / "calls")
    (clone / ".git/info/exclude").write_text("calls/\n")
    assert not turncue("dvc", "generate", "--data=calls", *(f"--set={one}" for one in BRIEF), cwd=clone).returncode
    subprocess.run(["git", "checkout", "dvc.yaml"], cwd=clone, check=True)  # the code that runs is not the clone's
    stages = list(read(clone / "dvc.yaml")["stages"])
    assert stages_run(dvc(clone, "repro", env=cluster)) == stages
    assert "up to date" in dvc(clone, "repro", env=cluster)
    subprocess.run("git add dvc.lock params.yaml results && git commit -qm Baseline", shell=True, cwd=clone, check=True)
    assert Detector.load(clone / "results/model").manifest.recipe == "quickstart"

    printed = dvc(clone, "exp", "run", "-S", "train.learning_rate=3e-3", env=cluster)
    assert stages_run(printed) == stages[stages.index("train") :]
    committed = subprocess.run(["git", "log", "--all", "--", "calls"], cwd=clone, capture_output=True, check=True)
    assert not committed.stdout
    differences = json.loads(dvc(clone, "metrics", "diff", "--json"))["results/metrics.json"]
    assert "test_set" not in differences and any(change.get("diff") for change in differences.values())
    plots = json.loads(dvc(clone, "plots", "show", "--json"))["data"]
    assert plots.keys() == set().union(*read(clone / "dvc.yaml")["plots"])
    with (clone / "results/plots/train_dev_loss.csv").open() as file:
        assert [row["step"] for row in csv.DictReader(file)] == ["2", "4"]
    assert read(clone / "results/registered.json")["model"] == "models:/turncue/2"
    assert json_lines(turncue("status", "--json", cwd=clone))[0]["aliases"] == {}


@pytest.mark.slow
def test_another_kind_runs_in_its_own_folder_and_shares_the_registry(clone, cluster, tiny_models):
    changes = [f"model={tiny_models['backbone']['name']}", "train.max_steps=4", "train.dev_examples=2"]
    changes += ["evaluate.max_call_tokens=1000", "evaluate.max_chat_tokens=1000", "compute.precision=fp32"]
    tape = ["--cd", "pipelines/tape"]
    printed = dvc(clone, *tape, "exp", "run", *(f"--set-param={one}" for one in changes), env=cluster)
    assert stages_run(printed) == list(read(clone / "pipelines/tape/dvc.yaml")["stages"])
    assert "turn_taking_f1" in dvc(clone, *tape, "metrics", "show")
    assert "results/plots/token_f1.csv" in json.loads(dvc(clone, *tape, "plots", "show", "--json"))["data"]
    assert read(clone / "pipelines/tape/results/registered.json")["gate_failures"]
    assert (clone / ".turncue/mlflow.db").exists()
