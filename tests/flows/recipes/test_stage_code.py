"""A stage's key covers the code that it runs, and no other."""

import json
import shutil
import subprocess
import sys

import pytest

from support.commands import ROOT, environment
from turncue.corpus.sample import sample_corpus

# Each stage's key with the same inputs. A record is planted for every stage, so that none has to run.
KEYS = """
import json, sys
from contextlib import ExitStack
from pathlib import Path
from turncue_flows.recipes.pipeline.flow import FLOWS
from turncue_flows.storage.mirror import Mirror
from turncue_flows.recipes.recipe import load_recipe
from turncue_flows.recipes.pipeline.run import Run
from turncue_flows.storage.workdir import Workdir

def plant(event, arguments):
    if event == "open" and str(arguments[0]).endswith("/lock"):
        Path(arguments[0]).with_name("stage.json").write_text('{"data_hash": ""}')

sys.addaudithook(plant)
workdir, recipe = Workdir(Path(sys.argv[1])), load_recipe("small", data=[sys.argv[2]])
run = Run(recipe, workdir, Mirror(workdir.root, None), ExitStack())
print(json.dumps({stage.name: stage.ensure(run, {}).folder.name for stage in FLOWS["turnfsm"].stages}))
assert not {"torch", "ray"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def keys_after(tmp_path_factory):
    """The keys in a copy of the project, with a change to each of some files."""

    def keys(edits):
        copy = tmp_path_factory.mktemp("installed")
        for package in ("components/turncue", "flows/turncue_flows"):
            shutil.copytree(ROOT / package, copy / package.split("/")[1])
        for name, change in edits.items():
            (file,) = copy.rglob(name)
            before = file.read_text()
            assert change(before) != before
            file.write_text(change(before))
        command = [sys.executable, "-c", KEYS, copy / "work", min(sample_corpus().glob("*.parquet"))]
        done = subprocess.run(command, env=environment(PYTHONPATH=str(copy)), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return keys


@pytest.fixture(scope="module")
def changed_by(keys_after):
    before = keys_after({})
    return lambda edits: {name for name, key in keys_after(edits).items() if key != before[name]}


def other_numbers(source):
    return source.replace(" 1", " 2").replace(" 0", " 1")


def test_editing_the_targets_reruns_training_but_not_ingest(changed_by):
    changed = changed_by({"targets.py": other_numbers})
    assert "train" in changed
    assert not {"ingest", "label", "version"} & changed


@pytest.mark.slow
def test_code_behind_the_run_and_a_page_beside_the_code_count(changed_by):
    changed = changed_by({"lhotse.py": other_numbers, "report.html": lambda page: page + "<hr>"})
    assert {"ingest", "evaluate"} <= changed
    assert "train" not in changed


def test_another_place_the_server_comments_and_unused_code_rerun_nothing(changed_by):
    edits = {
        "batcher.py": other_numbers,
        "targets.py": lambda source: f"# A remark.\n\n{source}\n\ndef unused():\n    return 1\n",
    }
    assert changed_by(edits) == set()
