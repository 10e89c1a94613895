import shutil

import pytest

from support.commands import turncue
from turncue import TurncueError
from turncue.canary.config import REFERENCE_SET
from turncue_flows.recipes.recipe import built_in, load_recipe


@pytest.mark.parametrize("name", built_in())
def test_every_built_in_recipe_is_valid(name):
    assert load_recipe(name).name == name


def test_the_demo_and_the_ablations_are_experiments():
    experiments = {name for name in built_in() if not load_recipe(name).ship}
    assert experiments == {"demo"} | {name for name in built_in() if name.startswith("ablation")}


def test_no_run_trains_on_a_copy_of_its_reference_set(tmp_path):
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/mine.yaml").write_text("extends: quickstart\ncanary: {reference: held.parquet}")
    for name in ("recipes/held.parquet", "copy.parquet"):
        shutil.copy(REFERENCE_SET, tmp_path / name)
    done = turncue("run", "recipes/mine.yaml", "--data", "copy.parquet", cwd=tmp_path)
    assert done.stderr.endswith("copy.parquet: is in the reference set (canary.reference), which no run may train on\n")


def test_overrides_and_inheritance(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: small\ndata: {paths: [calls], sources: {an*: {use: train}}}\ntrain: {learning_rate: 1e-5}\n"
    )
    recipe = load_recipe(str(tmp_path / "mine.yaml"), ["train.epochs=7", "align=null"])
    assert (recipe.name, recipe.train.epochs, recipe.train.learning_rate, recipe.align) == ("mine", 7, 1e-5, None)
    assert (recipe.model, recipe.data.paths) == (load_recipe("small").model, [str(tmp_path / "calls")])
    assert (recipe.data.rule("an4").use, recipe.data.rule("esc10").role) == ("train", "noise")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: {epoch: 2}", r"train\.epoch: unknown key \(did you mean epochs\?\)"),
        ("train: {epochs: many}", r"train\.epochs: Input should be a valid number"),
        ("train: {epochs: 2}\ntrain: {batch_size: 4}", "line 2: train is given twice"),
        ("train:\n\tepochs: 2", "line 2"),
        ("compute: {workers: 3}", "batch_size 8 is not a multiple of 3 workers"),
        ("compute: {offload: all}", "needs a zero_stage of at least 3"),
        ("extends: quickstart\nmodel: {window_steps: 9}", "start_from"),
        ("extends: mine.yaml", "extends itself"),
        ("- a list", "mapping"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(TurncueError, match=cause):
        load_recipe(str(tmp_path / "mine.yaml"))


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["--set", "train.epoch=2"], "recipe quickstart: train.epoch: unknown key (did you mean epochs?)"),
        (["--set", "train.epochs"], "--set train.epochs: write KEY=VALUE, as in train.epochs=2"),
        (["--data", "gone"], "{}/gone: no such file or directory"),
        (["--data", "notes.wav"], "{}/notes.wav: not an audio file"),
        (["--set", "start_from=nowhere"], "{}/nowhere: no such model"),
    ],
)
def test_a_run_that_cannot_work_gets_one_line_before_any_work(tmp_path, arguments, line):
    (tmp_path / "notes.wav").write_text("not audio")
    done = turncue("run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", f"turncue: {line.format(tmp_path)}\n")
    assert not (tmp_path / ".turncue").exists()
