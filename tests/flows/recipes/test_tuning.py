"""The recipe that tunes a whole model, through the real flow."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from support.commands import turncue
from turncue import TurncueError
from turncue.bundle import read_manifest, resolve
from turncue.bundle.policy import default_answers
from turncue.corpus.sample import sample_corpus
from turncue.turnfsm.weights import load_model
from turncue_flows.recipes.recipe import load_recipe

BRIEFLY = ["tune.max_steps=3", "tune.dev_examples=4", "scenes.overlap_hours=0.01", "export=float32", "ship=false"]
BRIEFLY += ["data.dev_share=0.1", "data.test_share=0.1", "evaluate.smart_turn=false", "compute.precision=fp32"]


def test_a_recipe_must_train_something():
    with pytest.raises(TurncueError, match="nothing to train"):
        load_recipe("callers", ["tune=null"])


@pytest.mark.slow
def test_callers_registers_its_share_of_the_tuned_weights(cluster, tmp_path):
    data = shutil.copy(min(sample_corpus().glob("*.parquet")), tmp_path)
    settings = [part for setting in BRIEFLY for part in ("--set", setting)]
    done = turncue("run", "callers", "--data", data, "--workdir", tmp_path / "work", "--json", *settings, env=cluster)
    assert done.stdout, done.stderr
    stages = tmp_path / "work/stages"
    assert not any(stages.glob("features-*"))
    (tuned,) = map(load_file, stages.glob("tune-*/trained.safetensors"))
    before = load_model(resolve(None)).state_dict()
    bundle = Path(json.loads(done.stdout.splitlines()[-1])["bundle"])
    assert read_manifest(bundle).answers == read_manifest(resolve(None)).answers != default_answers()
    shipped = load_model(bundle).state_dict()
    for name in ("encoder.front_end.first.weight", "predictor.head.linear.weight"):
        assert not torch.equal(tuned[name], before[name])
        torch.testing.assert_close(shipped[name] - before[name], 0.7 * (tuned[name] - before[name]), atol=1e-6, rtol=0)
