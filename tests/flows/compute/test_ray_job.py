"""KubeRay tries a job again if Ray says that it failed, and not if Ray says that it was stopped."""

import json
import time

import httpx
import pytest

from support.commands import BIN, turncue, wait_for
from turncue_flows.compute.nodes import MEMORY_VARIABLE

pytestmark = pytest.mark.slow


@pytest.fixture
def job(cluster):
    def submit(*arguments, **variables):
        """As KubeRay does in its HTTP mode. Returns the job's status and its log."""
        headers = {"Authorization": f"Bearer {cluster['RAY_AUTH_TOKEN']}"}
        command = " ".join(map(str, [BIN / "turncue", "run", "--job-hours", 2, *arguments]))
        runtime = {"env_vars": {"RAY_CLUSTER_NAME": "nightly-7-x9k2p", **variables}}
        with httpx.Client(base_url=f"{cluster['DASHBOARD']}/api/jobs/", headers=headers, trust_env=False) as jobs:
            name = jobs.post("", json={"entrypoint": command, "runtime_env": runtime}, timeout=120).json()["job_id"]

            def ending():
                time.sleep(1)
                return (status := jobs.get(name, timeout=60).json()["status"]) not in ("PENDING", "RUNNING") and status

            return wait_for(ending, 900), jobs.get(f"{name}/logs", timeout=60).json()["logs"]

    return submit


def test_a_model_that_is_turned_down_stops_the_job(job, first_run, tiny_recipe, workdir):
    status, log = job(tiny_recipe, "--workdir", workdir, "--json", "--set", "gate.min_turns_ended=1")
    assert status == "STOPPED", log
    assert '"succeeded": false' in log


def test_a_cluster_that_is_too_small_stops_the_job(job, tmp_path):
    status, log = job("--workdir", tmp_path, **{MEMORY_VARIABLE: "1000"})
    assert status == "STOPPED", log
    assert "cannot finish here" in log


def test_an_error_fails_the_job_and_its_tries_share_their_hours(job, tmp_path):
    arguments = ["--workdir", tmp_path, "--data", tmp_path / "gone"]
    assert job(*arguments)[0] == "FAILED"
    began = tmp_path / "jobs/nightly-7/began.json"
    began.write_text(json.dumps(json.loads(began.read_text()) - 7200))
    status, log = job(*arguments, RAY_CLUSTER_NAME="nightly-7-other")
    assert status == "STOPPED", log
    assert "the job nightly-7 has had its 2 hours" in log
    assert not began.exists()


def test_the_option_is_refused_outside_a_job(tmp_path):
    assert "KubeRay job" in turncue("run", "--job-hours", 1, "--workdir", tmp_path).stderr
