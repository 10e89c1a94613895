"""With storage in S3, every stage can start on a machine that has none of the earlier stages' files."""

import json
import subprocess
import sys

import pytest
import yaml

from support.backends import s3_server
from support.commands import environment
from support.endpoint import chat_endpoint
from turncue.corpus.schema import Label, write_rows

pytestmark = pytest.mark.slow

# Stage by stage, each on an empty disk. The workers share that disk, so what they fetch is taken away again.
ON_EMPTY_DISKS = """
import json, shutil, sys
from pathlib import Path
from turncue_flows.compute import cluster, shards
from turncue_flows.recipes.pipeline.flow import FLOWS, run_recipe
from turncue_flows.recipes.recipe import load_recipe
from turncue_flows.storage.workdir import Workdir

recipe, workdir, fetched = load_recipe(sys.argv[1]), Workdir.choose(Path(sys.argv[2])), {}

def note(event, arguments):
    if event == "os.utime" and str(arguments[0]).startswith(str(workdir.stages)) and arguments[1]:
        fetched[name].append(Path(arguments[0]))

def on_other_disks(pool, *arguments, on_workers=shards.Pool._map):
    found = on_workers(pool, *arguments)
    for file in workdir.stages.glob("*/**/*.*"):
        is_kept = file in fetched[name] or file.parent.name.startswith("model-") or file.suffix == ".json"
        if not is_kept and file.name not in ("surroundings.parquet", "talk.parquet"):  # which the driver wrote
            file.unlink()
    return found

sys.addaudithook(note)
shards.Pool._map = on_other_disks
with cluster.connected(Path(sys.argv[2] + ".log")):
    for name in [*(stage.name for stage in FLOWS[recipe.kind].stages), "register"]:
        shutil.rmtree(workdir.stages, ignore_errors=True)
        fetched[name] = []
        run_recipe(recipe, workdir, name)
records = {".json", ".dvc"}
print(json.dumps({name: sorted({file.suffix for file in files} - records) for name, files in fetched.items()}))
"""


@pytest.fixture
def fetched_by_stage(tmp_path):
    """The kinds of file that the command itself downloaded."""

    def run(settings):
        settings |= {"storage": "s3://turncue/store"}
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(settings))
        with s3_server(tmp_path / "s3", "127.0.0.1") as s3:
            command = [sys.executable, "-c", ON_EMPTY_DISKS, tmp_path / "recipe.yaml", tmp_path / "work"]
            done = subprocess.run(command, env=environment(**s3.env), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_turnfsm(fetched_by_stage, tiny_recipe):
    settings = yaml.safe_load(tiny_recipe.read_text())
    settings["train"]["max_steps"] = 2
    fetched = fetched_by_stage(settings | {"evaluate": {"max_dev_rows": 5, "max_test_rows": 5}})
    assert not any(fetched[name] for name in ("label", "version", "scenes", "encoder", "features")), str(fetched)
    assert fetched["evaluate"] == [".traces"]
    assert not {".arrow", ".parquet", ".safetensors"} & set(fetched["train"])
    assert ".safetensors" in fetched["export"]


QUICKLY = {"max_steps": 2, "batch_size": 2, "micro_batch_size": 2, "dev_examples": 2}
COMPUTE = {"device": "cpu", "workers": 1, "precision": "fp32", "threads": 1}


def test_tape(fetched_by_stage, tiny_models):
    settings = {"extends": "tape-small", "model": tiny_models["backbone"]["name"], "train": QUICKLY, "compute": COMPUTE}
    assert fetched_by_stage(settings)["windows"] == []


def test_hithink(fetched_by_stage, tiny_qwen_asr, sample_rows, tmp_path):
    spoken = [row for row in sample_rows if row.duration < 2.5 and row.label is not Label.NOISE]
    write_rows(spoken[:30], tmp_path / "turns.parquet")
    with chat_endpoint(lambda _: "request") as (url, _):
        settings = {
            "extends": "hithink-1.7b",
            "data": {"paths": ["turns.parquet"]},
            "label": {"aligner": "openai/whisper-tiny"},
            "intent": {"judge": {"url": url, "model": "judge"}},
            "model": {"name": tiny_qwen_asr},
            "train": QUICKLY,
            "compute": COMPUTE,
            "evaluate": {"max_test_rows": 2},
        }
        assert fetched_by_stage(settings)["untuned"] == []
