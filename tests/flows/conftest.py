"""One Ray cluster and one finished run, shared by the tests that need them."""

import json
import os
import shutil

import pytest
import yaml

from support.commands import environment, turncue
from turncue.canary.config import Tolerances
from turncue.corpus.sample import sample_corpus
from turncue_flows.compute import cluster as clusters


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The environment of a command that uses the shared cluster."""
    before, dashboard = os.environ.copy(), clusters.free_port()
    with clusters.embedded_head(tmp_path_factory.mktemp("ray") / "ray.log", dashboard) as address:
        connected = environment(RAY_ADDRESS=address, DASHBOARD=f"http://127.0.0.1:{dashboard}")
        os.environ.clear()
        os.environ.update(before)
        yield connected


@pytest.fixture(scope="session")
def tiny_recipe(tiny_models, tmp_path_factory):
    """Its model is poor, so its gates are wide open. Its data is a copy, since the sample itself never ships."""
    folder = tmp_path_factory.mktemp("recipe")
    settings = {
        "data": {"paths": [str(shutil.copy(min(sample_corpus().glob("*.parquet")), folder))]},
        "compute": {"precision": "fp32", "threads": 1},
        "scenes": {"copies": 1, "overlap_hours": 0.02},
        "model": tiny_models,
        "encoder": {"max_steps": 4, "batch_size": 2, "crop_steps": 20, "dev_examples": 2},
        "align": {"max_steps": 4, "batch_size": 4, "dev_examples": 4},
        "train": {
            "epochs": 99,
            "max_steps": 60,
            "batch_size": 4,
            "learning_rate": 0.002,
            "checkpoint_steps": 15,
            "dev_examples": 4,
        },
        "evaluate": {"max_dev_rows": 6},
        "gate": {"min_turns_ended": 0, "max_mean_wait_s": 9, "max_noise_accepted": 1, "beat_silence_timer": False},
        "canary": {
            "tolerances": dict.fromkeys(Tolerances.model_fields, 9),
            "min_pauses": 0,
            "min_turns": 0,
            "reference": [],
        },
    }
    path = folder / "tiny.yaml"
    path.write_text(yaml.safe_dump(settings))
    return path


@pytest.fixture(scope="session")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("project") / ".turncue"


@pytest.fixture(scope="session")
def run_tiny(cluster, tiny_recipe, workdir):
    def run(*arguments, status=0):
        done = turncue("run", tiny_recipe, "--workdir", workdir, "--json", *arguments, env=cluster)
        assert done.returncode == status and done.stdout, done.stderr
        return json.loads(done.stdout.splitlines()[-1]) | {"printed": done.stderr}

    return run


@pytest.fixture(scope="session")
def first_run(run_tiny):
    return run_tiny()
