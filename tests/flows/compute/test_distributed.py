"""Stage two on real Ray Train and DeepSpeed workers, against the shared run's single worker."""

import json
import subprocess
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from safetensors.torch import load_file

from support.commands import BIN, json_lines, turncue, wait_for


def losses(folder):
    """The last loss noted for each step."""
    return {
        point["step"]: point["loss"]
        for point in map(json.loads, (Path(folder) / "curve.jsonl").read_text().splitlines())
    }


@pytest.fixture(scope="module")
def fine_tune(cluster, first_run, tiny_recipe, workdir, tmp_path_factory):
    """The arguments of a run that trains stage two only."""
    settings = yaml.safe_load(tiny_recipe.read_text())
    del settings["model"]
    recipe = tmp_path_factory.mktemp("recipe") / "tune.yaml"
    recipe.write_text(yaml.safe_dump(settings | {"start_from": first_run["bundle"]}))
    return ["run", recipe, "--workdir", workdir, "--until", "train", "--json"]


@pytest.fixture(scope="module")
def one_worker(cluster, fine_tune):
    return json_lines(turncue(*fine_tune, env=cluster))[-1]["stages"]["train"]


def zero(stage):
    return ["--set", "compute.workers=2", "--set", f"compute.zero_stage={stage}", "--set", "train.micro_batch_size=1"]


@pytest.mark.parametrize("stage", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_two_workers_match_one_at_the_same_global_batch(cluster, fine_tune, one_worker, stage):
    folder = json_lines(turncue(*fine_tune, *zero(stage), env=cluster))[-1]["stages"]["train"]
    assert folder != one_worker
    assert len(losses(folder)) == 60
    assert losses(folder) == pytest.approx(losses(one_worker), abs=1e-3)
    torch.testing.assert_close(
        load_file(f"{folder}/trained.safetensors"), load_file(f"{one_worker}/trained.safetensors"), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("options", [[], pytest.param(zero(3), marks=pytest.mark.slow)], ids=["one worker", "ZeRO-3"])
def test_a_run_killed_mid_stage_resumes_to_the_same_weights(cluster, fine_tune, workdir, options):
    whole = json_lines(turncue(*fine_tune, *options, env=cluster))[-1]["stages"]["train"]
    # Checkpointing more often changes nothing that is learned, but makes this a stage of its own.
    arguments, known = [*fine_tune, *options, "--set", "train.checkpoint_steps=10"], set(workdir.glob("stages/train-*"))
    with subprocess.Popen([BIN / "turncue", *arguments], env=cluster, stderr=subprocess.DEVNULL) as run:
        (folder,) = wait_for(lambda: set(workdir.glob("stages/train-*")) - known)
        curve = folder / "curve.jsonl"
        wait_for(lambda: curve.exists() and curve.read_text().count("\n") > 12)
        writers = [p for p in psutil.Process().children(recursive=True) if p.name().startswith("ray::RayTrainW")]
        for process in [run, *writers]:
            process.kill()
    assert writers
    assert not (folder / "trained.safetensors").exists()
    noted = curve.read_text().count("\n")

    assert json_lines(turncue(*arguments, env=cluster))[-1]["stages"]["train"] == str(folder)
    resumed_at = json.loads(curve.read_text().splitlines()[noted])["step"]
    assert resumed_at in (11, 21, 31, 41, 51)
    assert losses(folder) == losses(whole)
    torch.testing.assert_close(
        load_file(folder / "trained.safetensors"), load_file(f"{whole}/trained.safetensors"), atol=0, rtol=0
    )
