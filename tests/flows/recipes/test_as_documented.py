"""Set-ups exactly as the docs give them."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from sqlalchemy.engine import make_url

from support.commands import BIN, ROOT, environment, json_lines, turncue


@pytest.fixture
def clone(tmp_path):
    """Of the last commit."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    return tmp_path / "clone"


def dvc(command, clone, env=None):
    env = (env or environment()) | {"DVC_SITE_CACHE_DIR": str(clone.with_name("site"))}
    done = subprocess.run([BIN / "dvc", command], cwd=clone, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_dvc_shows_the_stages_in_a_fresh_clone(clone):
    assert "then@train" in dvc("dag", clone)
    assert "ingest" in dvc("status", clone)


@pytest.mark.slow
def test_dvc_repro_runs_the_same_stages_in_a_fresh_clone(clone, cluster, tiny_recipe, first_run, workdir):
    (clone / "params.yaml").write_text(f"arguments: {tiny_recipe} --set evaluate.max_dev_rows=5\n")
    env = cluster | {"TURNCUE_WORKDIR": str(workdir)}
    aliases = json_lines(turncue("status", "--json", env=env))[0]["aliases"]
    assert [dvc("repro", clone, env).count("Running stage") for _ in range(2)] == [12, 1]
    assert json_lines(turncue("status", "--json", env=env))[0]["aliases"] == aliases
    receipt = json.loads((clone / ".turncue/receipts/register.json").read_text())
    assert receipt["bundle"] != first_run["bundle"]
    made, first = (json.loads(Path(run["bundle"], "model.json").read_text()) for run in (receipt, first_run))
    assert made["files"] == first["files"]


def test_the_images_have_the_driver_of_the_documented_database_url():
    """The tests that run MLflow on PostgreSQL use this scheme too."""
    texts = [*ROOT.glob("docs/*.md"), *ROOT.glob("infra/aws/*.tf"), ROOT / "tests/support/backends.py"]
    schemes = {scheme for file in texts for scheme in re.findall(r"\bpostgres[\w+]*://", file.read_text())}
    assert schemes == {"postgresql://"}
    (extras,) = re.findall(r"/tmp/source\[([\w,]+)", (ROOT / "infra/images/install.sh").read_text())
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    installed = {Requirement(line).name for extra in extras.split(",") for line in declared[extra]}
    assert make_url(schemes.pop()).get_dialect().import_dbapi().__name__ in installed
