"""The recipe for real callers, and the stage that tunes a whole model, through the real flow."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from support.commands import json_lines, turncue
from turncue import TurncueError
from turncue.bundle import read_manifest, resolve
from turncue.bundle.policy import default_answers
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import write_rows
from turncue.turnfsm.data.store import SceneStore
from turncue.turnfsm.weights import load_model
from turncue_flows.recipes.recipe import load_recipe

TUNE = "tune={max_steps: 3, dev_examples: 4, share: 0.7, pauses_count_after_s: {synthetic*: 0.6}}"
BRIEFLY = ["train=null", TUNE, "scenes.overlap_hours=0.01", "export=float32", "ship=false"]
BRIEFLY += ["data.dev_share=0.1", "data.test_share=0.1", "evaluate.smart_turn=false", "compute.precision=fp32"]


def test_a_recipe_must_train_something():
    with pytest.raises(TurncueError, match="nothing to train"):
        load_recipe("callers", ["train=null"])


@pytest.mark.slow
def test_tuning_registers_its_share_of_the_tuned_weights(cluster, tmp_path):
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


@pytest.mark.slow
def test_only_a_source_that_asks_for_them_gets_copies_as_recorded(cluster, sample_rows, tmp_path):
    turns, data = [row for row in sample_rows if row.spans], tmp_path / "data"
    data.mkdir()
    for source, rows in (("calls", turns[:5]), ("others", turns[5:40])):
        own = [row.model_copy(update={"source": source, "speaker": row.id}) for row in rows]
        write_rows(own, data / f"{source}.parquet")
    settings = ["data.sources={calls: {use: train, copies: 0, as_recorded: 2}}", "label.aligner=null"]
    settings += ["scenes={overlap_hours: 0, replay_sample: false}"]
    options = [part for setting in settings for part in ("--set", setting)]
    done = turncue("run", "--data", data, *options, "--until", "scenes", "--json", env=cluster, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    folder = tmp_path / json_lines(done)[-1]["stages"]["scenes"]

    def sources(pattern):
        return [turn.source for scene in SceneStore(list(folder.glob(pattern))) for turn in scene.turns]

    assert sources("*as-recorded-*.arrow") == ["calls"] * 10
    assert sources("train-*.arrow").count("calls") == 10 < len(sources("train-*.arrow"))


def test_a_source_needs_a_copy_of_some_kind():
    with pytest.raises(TurncueError, match="as_recorded must be at least 1"):
        load_recipe("callers", ["data.sources={calls: {copies: 0}}"])
