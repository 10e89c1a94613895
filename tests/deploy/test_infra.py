import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
import yaml
from packaging.requirements import Requirement

from support.backends import program
from support.commands import ROOT
from turncue import Event
from turncue_flows.serving.control.follower import Follower
from turncue_flows.serving.replica import metrics
from turncue_flows.serving.replica.admission import Admission
from turncue_flows.serving.settings import ServerSettings


def check(name, *arguments, cwd=ROOT, **options):
    done = subprocess.run([program(name), *arguments], cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_dockerfiles():
    files = list(ROOT.glob("infra/images/*.Dockerfile"))
    assert len(files) == 3
    check("hadolint", "--config", "infra/images/hadolint.yaml", *files)


@pytest.mark.parametrize("image", ["cpu", "cuda", "ascend"])
def test_a_worker_may_join_a_head_with_another_patch_of_python(image, monkeypatch):
    from ray._private.utils import check_version_info

    head = {"ray_version": version("ray"), "python_version": f"3.{sys.version_info.minor}.99"}
    with pytest.raises(RuntimeError, match="Version mismatch"):
        check_version_info(head, "worker")
    for name, value in re.findall(r"\b(RAY_\w+)=(\w+)", (ROOT / f"infra/images/{image}.Dockerfile").read_text()):
        monkeypatch.setenv(name, value)
    check_version_info(head, "worker")


def test_the_ascend_extra_takes_only_the_cpu_build_of_torch():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["ascend"]
    (torch,) = (wanted.specifier for wanted in map(Requirement, extra) if wanted.name == "torch")
    (pinned,) = re.findall(r"^torch==([\d.]+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert list(torch.filter([pinned, f"{pinned}+cu130", f"{pinned}+cpu"])) == [f"{pinned}+cpu"]


def test_alerts_and_the_scrape_config():
    check("promtool", "test", "rules", "tests/deploy/alerts_test.yaml")
    check("promtool", "check", "config", "--syntax-only", "infra/monitoring/prometheus.yaml")
    for rule in yaml.safe_load((ROOT / "infra/monitoring/alerts.yaml").read_text())["groups"][0]["rules"]:
        assert f"`{rule['alert']}`" in (ROOT / "docs/operate.md").read_text()


def test_the_dashboard_and_alerts_ask_for_metrics_that_exist(tmp_path):
    measured = metrics.Metrics(1, Admission(ServerSettings()))
    measured.add_model("m")
    measured.count_event("m", Event("turn_end", 1, 1, 0, 0.5, 1, "complete"))
    exposed = metrics.render({"a": measured.collect(), "": Follower("bundled").metrics()}).decode()
    check("promtool", "check", "metrics", input=exposed)
    dashboard, alerts = ((ROOT / "infra/monitoring" / name).read_text() for name in ("dashboard.json", "alerts.yaml"))
    assert set(re.findall(r"turncue_\w+", dashboard + alerts)) <= set(
        re.findall(r"^(?:# TYPE )?(turncue_\w+)", exposed, re.MULTILINE)
    )
    queries = [target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel["targets"]]
    rules = [
        {"record": f"panel{n}", "expr": query.replace("$__rate_interval", "5m")} for n, query in enumerate(queries)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    check("promtool", "check", "rules", tmp_path / "rules.yaml")


def test_the_cloud_resources_plan(tmp_path):
    check("tofu", "fmt", "-check", "infra/aws")
    provider = next(ROOT.glob(".tools/plugins/*/hashicorp"))
    # The package names its provider after Terraform's registry, and OpenTofu looks under its own.
    (mirror := tmp_path / "plugins/registry.opentofu.org").mkdir(parents=True)
    (mirror / "hashicorp").mkdir()
    shutil.copytree(provider / "aws", mirror / "hashicorp/aws", copy_function=os.symlink)
    folder = shutil.copytree(ROOT / "infra/aws", tmp_path / "aws")
    check("tofu", "init", "-backend=false", f"-plugin-dir={mirror.parent}", cwd=folder)
    check("tofu", "validate", cwd=folder)
    check("tofu", "test", cwd=folder)
