"""A head and two workers that share only S3, each under a memory cap. It takes 12 GB of memory and 20 GB of disk."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml
from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError

from support.backends import mlflow_server, s3_server, without_proxies
from support.commands import BIN, wait_for
from support.listening import of_type
from support.machines import HERE, machines, ray_environment
from support.meters import capped
from support.server import converse
from turncue.audio.pcm import to_int16
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import Label, write_rows
from turncue_flows.compute.nodes import MEMORY_VARIABLE
from turncue_flows.compute.room import GB, node_memory
from turncue_flows.recipes.pipeline.needs import SINGLE, needs_of
from turncue_flows.recipes.pipeline.weight_counts import counts_of
from turncue_flows.recipes.recipe import load_recipe

BACKBONE = os.environ.get("DRILL_BACKBONE", "HuggingFaceTB/SmolLM2-360M-Instruct")
MODEL_BYTES = SINGLE * 361_821_120
HEAD_CAP, WORKER_CAP = int(os.environ.get("DRILL_HEAD", MODEL_BYTES)), int(6 * GB)
COMPUTE = {"workers": 2, "threads": 1, "zero_stage": 3, "precision": "fp32"}
BRIEFLY = {"batch_size": 2, "dev_examples": 2}
IN_PARTS = {  # as in the chart
    "MLFLOW_ENABLE_PROXY_MULTIPART_UPLOAD": "true",
    "MLFLOW_ENABLE_PROXY_MULTIPART_DOWNLOAD": "true",
    "MLFLOW_MULTIPART_DOWNLOAD_CHUNK_SIZE": str(2**24),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        store = stack.enter_context(s3_server(folder / "store", HERE))
        mlflow = stack.enter_context(mlflow_server(folder, HERE, store))
        env = without_proxies(ray_environment(**store.env, **mlflow.env, **IN_PARTS, TURNCUE_TOKEN="for-the-drill"))
        head, *workers = stack.enter_context(machines(3, folder, in_memory=False))
        caps = {head: HEAD_CAP} | dict.fromkeys(workers, WORKER_CAP)
        env_of = {machine: env | {MEMORY_VARIABLE: str(cap)} for machine, cap in caps.items()}
        head.start_ray("--num-cpus=0", "--include-dashboard=false", env=env_of[head])
        for worker in workers:
            worker.start_ray("--num-cpus=1", env=env_of[worker], head=head)
        on_head = env_of[head] | {"RAY_ADDRESS": f"{head.address}:6379", "TMPDIR": str(head.disk)}
        yield SimpleNamespace(folder=folder, s3=store.client, head=head, workers=workers, caps=caps, env=on_head)


def start(site, *arguments):
    command = [*site.head.prefix, BIN / "turncue", *arguments, "--workdir", site.head.disk / "work"]
    return subprocess.Popen(command, env=site.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def result_of(run):
    result, printed = run.communicate(timeout=3600)
    print(printed)
    assert result, printed
    return json.loads(result.splitlines()[-1])


def recipe_file(site, name, settings):
    common = {"ship": False, "storage": f"s3://turncue/{name}", "compute": COMPUTE}
    data = {"paths": [f"s3://turncue/{name}-calls"], "dev_share": 0.1, "test_share": 0.1}
    (path := site.folder / f"{name}.yaml").write_text(yaml.safe_dump(common | settings | {"data": data}))
    return path


def stored(site, name, part=""):
    pages = site.s3.get_paginator("list_objects_v2").paginate(Bucket="turncue", Prefix=f"{name}/work/stages/")
    return {item["Key"]: item for page in pages for item in page.get("Contents", []) if part in item["Key"]}


def read(site, key):
    return site.s3.get_object(Bucket="turncue", Key=key)["Body"].read()


def wipe(site):
    for machine in site.caps:
        shutil.rmtree(machine.own("work"), ignore_errors=True)


def mb(size):
    return f"{size / 1e6:,.0f} MB"


def test_6_four_times_the_data_costs_no_worker_more_than_its_share(site, show):
    found = []
    for count in (1, 4):
        for shard in sorted(sample_corpus().glob("*.parquet"))[:count]:
            site.s3.upload_file(str(shard), "turncue", f"times{count}-calls/{shard.name}")
        scenes = {"copies": 4, "overlap_hours": 0, "replay_sample": False}
        settings = {"start_from": "bundled", "scenes": scenes, "train": BRIEFLY | {"max_steps": 6}}
        wipe(site)
        with capped(site.caps) as (_, *peaks):
            result_of(start(site, "run", recipe_file(site, f"times{count}", settings), "--until", "train", "--json"))
        sizes = [item["Size"] for item in stored(site, f"times{count}", ".arrow").values()]
        found.append([sum(sizes), *(max(map(measure, peaks)) for measure in MEASURES.values())])
        print([dict(peak.by_process) for peak in peaks])
    (data, *before), (more_data, *after) = found
    show(f"scenes and features {mb(data)}, then {mb(more_data)}")
    for name, one, other in zip(MEASURES, before, after, strict=True):
        show(f"{name} {mb(one)}, then {mb(other)}")
    assert more_data > 3.5 * data
    assert all(other - one < (more_data - data) / len(site.workers) for one, other in zip(before, after, strict=True))


MEASURES = {
    "a worker's disk": lambda peak: peak.disk,
    "its memory": lambda peak: peak.memory,
    "that of its training": lambda peak: peak.of("RayTrainWorker"),
}


@pytest.fixture(scope="module")
def large(site, tiny_models, sample_rows):
    try:
        os.path.isdir(BACKBONE) or snapshot_download(BACKBONE, allow_patterns="*.safetensors", local_files_only=True)
    except LocalEntryNotFoundError:
        pytest.skip(f"drills have no network; first run: hf download {BACKBONE}")
    turns = [row for row in sample_rows if row.label is Label.COMPLETE and row.text and row.duration < 3]
    write_rows(list({row.speaker: row for row in turns}.values())[:10], site.folder / "turns.parquet")
    site.s3.upload_file(str(site.folder / "turns.parquet"), "turncue", "large-calls/turns.parquet")
    settings = {
        "scenes": {"copies": 1, "overlap_hours": 0, "length_s": 3},
        "model": tiny_models | {"backbone": {"name": BACKBONE}},
        "encoder": BRIEFLY | {"max_steps": 1, "crop_steps": 20},
        "align": BRIEFLY | {"max_steps": 1},
        "train": BRIEFLY | {"max_steps": 4, "checkpoint_steps": 2, "max_scene_steps": 20, "learning_rate": 1e-5},
        "export": "bfloat16",
        "evaluate": {"max_dev_rows": 1, "max_test_rows": 1},
    }
    wipe(site)
    return recipe_file(site, "large", settings)


def test_7_a_run_that_cannot_fit_is_refused_before_any_work(site, large, show):
    printed = (run := start(site, "run", large, "--set", "compute={workers: 1, zero_stage: 1}")).communicate()[1]
    assert run.returncode == 1
    (line,) = printed.splitlines()
    assert line.startswith("turncue: large cannot finish here: train needs ")
    assert not stored(site, "large")
    show(line)


def test_8_a_large_model_trains_is_killed_resumes_and_is_served(site, large, two_turns, show):
    with capped(site.caps) as (head, *workers):
        run = start(site, "run", large, "--json")
        wait_for(lambda: has_checkpoint(site) or run.poll() is not None, 3600)
        assert not trained(site)
        site.workers[1].processes("RayTrainWorker")[0].kill()
        result = result_of(run)
    recipe = load_recipe(str(large))
    need = needs_of(recipe, ["train"], counts_of(recipe), 0, False)["train"]
    print(dict(head.by_process), [dict(worker.by_process) for worker in workers])
    most = max(worker.memory for worker in workers)
    show(f"the model is {mb(MODEL_BYTES)}; the head peaks at {mb(head.memory)}")
    show(f"a worker at {mb(most)}, for {mb(node_memory(need, 1))} computed")
    show(f"a worker's disk at {mb(max(worker.disk for worker in workers))}, the head's at {mb(head.disk)}")

    ((resumed, weights),) = ((key, item["ETag"]) for key, item in trained(site).items())
    curve = read(site, resumed.replace("trained.safetensors", "curve.jsonl")).splitlines()
    print(curve)
    with capped(site.caps):
        result_of(start(site, "run", large, "--set", "train.checkpoint_steps=4", "--until", "train", "--json"))
    assert [item["ETag"] for item in trained(site).values()] == [weights] * 2
    show("the weights are those of a run that was never killed")

    with capped(site.caps) as (head, *workers):
        server = start(site, "serve", "--model", result["model"], "--host", "0.0.0.0", "--set", "max_lag_s=600")
        assert server.stdout.readline().startswith("Serving "), server.stderr.read()
        headers = {"Authorization": f"Bearer {site.env['TURNCUE_TOKEN']}"}
        address, audio = f"{site.head.address}:8000", to_int16(two_turns[:12800]).tobytes()
        said = converse(address, [audio], "frames=true", additional_headers=headers, ping_interval=None)
    show(f"serving it, the head peaks at {mb(head.memory)} and a worker at {mb(max(w.memory for w in workers))}")
    assert said[0]["model"] == result["model"]
    assert len(of_type(said, "frame")) == 10
    assert 0.7 * most < node_memory(need, 1) <= most


def has_checkpoint(site):
    snapshots = [key for key in stored(site, "large", "checkpoint_manager_snapshot") if "/train-" in key]
    return any(json.loads(read(site, key))["latest_checkpoint_result"] for key in snapshots)


def trained(site):
    return {key: item for key, item in stored(site, "large", "trained.safetensors").items() if "/train-" in key}
