"""A head and two workers that share only S3, each under a memory cap. It takes 20 GB of memory and 40 GB of disk."""

import json
import shutil
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch
import yaml

from support.backends import mlflow_server, s3_server, without_proxies
from support.commands import BIN, wait_for
from support.listening import of_type
from support.machines import HERE, machines, ray_environment
from support.meters import capped
from support.server import converse
from support.tiny import language_model
from turncue.audio.pcm import to_int16
from turncue.corpus.sample import sample_corpus
from turncue_flows.compute.nodes import MEMORY_VARIABLE
from turncue_flows.compute.room import GB, node_memory
from turncue_flows.recipes.pipeline.needs import needs_of
from turncue_flows.recipes.pipeline.weight_counts import counts_of
from turncue_flows.recipes.recipe import load_recipe

# 604 million random weights. Any fewer would be smaller than Ray's own processes on the head.
BACKBONE = {"hidden_size": 1536, "intermediate_size": 4096, "num_hidden_layers": 24, "initializer_range": 0.02}
BACKBONE |= {"num_attention_heads": 12, "num_key_value_heads": 4, "head_dim": 128}
# Ray's own processes and the driver's libraries take 2.1 GB, so the head's cap leaves no room for even the bundle.
HEAD_CAP, WORKER_CAP = int(2.5 * GB), int(8 * GB)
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


@pytest.fixture(scope="module")
def recipe_for(site, tiny_models):
    language_model(**BACKBONE).to(torch.bfloat16).save_pretrained(backbone := str(site.folder / "backbone"))

    def write(name, shards):
        for shard in sorted(sample_corpus().glob("*.parquet"))[:shards]:
            site.s3.upload_file(str(shard), "turncue", f"{name}-calls/{shard.name}")
        settings = {
            "ship": False,
            "storage": f"s3://turncue/{name}",
            "compute": COMPUTE,
            "data": {"paths": [f"s3://turncue/{name}-calls"]},
            "scenes": {"copies": 4, "overlap_hours": 0},
            "model": tiny_models | {"backbone": {"name": backbone}},
            "encoder": BRIEFLY | {"max_steps": 4, "crop_steps": 20},
            "align": None,
            "train": BRIEFLY | {"max_steps": 2, "checkpoint_steps": 1, "max_scene_steps": 12, "learning_rate": 1e-5},
            "export": "bfloat16",
            "evaluate": {"max_dev_rows": 1, "max_test_rows": 1},
        }
        (path := site.folder / f"{name}.yaml").write_text(yaml.safe_dump(settings))
        return path

    return write


def stored(site, name, part=""):
    pages = site.s3.get_paginator("list_objects_v2").paginate(Bucket="turncue", Prefix=f"{name}/work/stages/")
    return {item["Key"]: item for page in pages for item in page.get("Contents", []) if part in item["Key"]}


def read(site, key):
    return site.s3.get_object(Bucket="turncue", Key=key)["Body"].read()


def mb(size):
    return f"{size / 1e6:,.0f} MB"


def has_checkpoint(site):
    snapshots = [key for key in stored(site, "large", "checkpoint_manager_snapshot") if "/train-" in key]
    return any(json.loads(read(site, key))["latest_checkpoint_result"] for key in snapshots)


def trained(site):
    return {key: item for key, item in stored(site, "large", "trained.safetensors").items() if "/train-" in key}


def up_to_features(site, recipe):
    """On empty disks. Returns the size of the scenes and features, and the most of each thing that a worker took."""
    for machine in site.caps:
        shutil.rmtree(machine.own("work"), ignore_errors=True)
    with capped(site.caps) as (_, *workers):
        result_of(start(site, "run", recipe, "--until", "features", "--json"))
    taken = {
        "a worker's disk": max(worker.disk for worker in workers),
        "the memory of its training": max(worker.of("RayTrainWorker") for worker in workers),
        "that of a data task": max(worker.of("ReadBinary") for worker in workers),
    }
    return sum(item["Size"] for item in stored(site, recipe.stem, ".arrow").values()), taken


@pytest.fixture(scope="module")
def large(site, recipe_for):
    recipe = recipe_for("large", shards=1)
    return SimpleNamespace(recipe=recipe, before_training=up_to_features(site, recipe))


@pytest.fixture(scope="module")
def resumed(site, large):
    with capped(site.caps) as peaks:
        run = start(site, "run", large.recipe, "--json")
        wait_for(lambda: has_checkpoint(site) or run.poll() is not None, 3600, every_s=1)
        assert run.poll() is None and not trained(site), run.communicate()
        site.workers[1].processes("RayTrainWorker")[0].kill()
        result = result_of(run)
    print([dict(peak.by_process) for peak in peaks])
    ((key, item),) = trained(site).items()
    return SimpleNamespace(model=result["model"], peaks=peaks, folder=key.rpartition("/")[0], weights=item)


def test_6_a_run_that_cannot_fit_is_refused_before_any_work(site, recipe_for, show):
    run = start(
        site, "run", recipe_for("wide", shards=1), "--set", "compute.workers=1", "--set", "model.adapter_width=100000"
    )
    (line,) = run.communicate()[1].splitlines()
    assert run.returncode == 1
    assert line.startswith("turncue: wide cannot finish here: train needs ")
    assert not stored(site, "wide")
    show(line)


def test_7_a_large_model_trains_is_killed_resumes_and_is_registered(site, large, resumed, show):
    (head, *workers), recipe = resumed.peaks, load_recipe(str(large.recipe))
    computed = node_memory(needs_of(recipe, ["train"], counts_of(recipe), 0, False)["train"], workers=1)
    most, weights = max(worker.memory for worker in workers), resumed.weights["Size"]
    driver, export = head.of("turncue run"), max(worker.of("_run_listed") for worker in workers)
    show(f"the weights are {mb(weights)}; the head peaks at {mb(head.memory)}, and its driver at {mb(driver)}")
    show(f"a worker at {mb(most)}, for {mb(computed)} computed, and its export at {mb(export)}")
    show(f"a worker's disk at {mb(max(worker.disk for worker in workers))}, the head's at {mb(head.disk)}")
    curve = read(site, f"{resumed.folder}/curve.jsonl")
    print(curve)
    assert [json.loads(line)["step"] for line in curve.splitlines()].count(1) == 1
    assert max(head.memory, export) < weights
    assert max(worker.disk for worker in workers) < 3 * weights  # which is a whole checkpoint
    assert 0.5 * most < computed <= most


def test_8_its_weights_are_those_of_a_run_that_was_never_killed(site, large, resumed, show):
    with capped(site.caps):
        result_of(start(site, "run", large.recipe, "--set", "train.checkpoint_steps=2", "--until", "train", "--json"))
    assert [item["ETag"] for item in trained(site).values()] == [resumed.weights["ETag"]] * 2
    show("byte for byte")


def test_9_four_times_the_data_costs_no_worker_more_than_its_share(site, recipe_for, large, show):
    (data, before), (more_data, after) = large.before_training, up_to_features(site, recipe_for("more", shards=4))
    show(f"scenes and features {mb(data)}, then {mb(more_data)}")
    for name in before:
        show(f"{name} {mb(before[name])}, then {mb(after[name])}")
    assert more_data > 3 * data
    share = (more_data - data) / len(site.workers)
    over = [name for name in before if after[name] - before[name] >= share]
    assert all(before.values())
    assert not over


def test_the_large_model_is_served(site, resumed, two_turns, show):
    with capped(site.caps) as (head, *workers):
        server = start(site, "serve", "--model", resumed.model, "--host", "0.0.0.0", "--set", "max_lag_s=60")
        assert server.stdout.readline().startswith("Serving "), server.stderr.read()
        headers = {"Authorization": f"Bearer {site.env['TURNCUE_TOKEN']}"}
        address, audio = f"{site.head.address}:8000", to_int16(two_turns[:12800]).tobytes()
        said = converse(
            address, [audio], "frames=true", additional_headers=headers, ping_interval=None, open_timeout=120
        )
        for process in site.head.processes("turncue serve"):
            process.terminate()
    show(f"the head peaks at {mb(head.memory)}, and a worker at {mb(max(worker.memory for worker in workers))}")
    assert said[0]["model"] == resumed.model
    assert len(of_type(said, "frame")) == 10
