"""Two machines that share nothing but S3 and MLflow. MLflow has an S3 of its own, so that each can fail alone."""

import json
import shutil
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from support.backends import mlflow_server, s3_server, without_proxies
from support.commands import BIN, contents, environment, json_lines, turncue, wait_for
from support.machines import HERE, machines, ray_environment
from turncue.canary.config import Tolerances
from turncue.corpus.sample import sample_corpus

SETTINGS = ["storage=s3://turncue/store", "compute={workers: 2, threads: 1, zero_stage: 2}", "scenes.copies=1"]
SETTINGS += [
    "train={max_steps: 60, batch_size: 2, checkpoint_steps: 15, dev_examples: 2}",
    "gate.beat_silence_timer=false",
    # One shard holds too few test turns to prove a model, and this drill is about getting to the end.
    "canary={min_pauses: 0, min_turns: 0}",
    *(f"canary.tolerances.{figure}=1" for figure in Tolerances.model_fields),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        store, artifacts = (stack.enter_context(s3_server(folder / name, HERE)) for name in ("store", "artifacts"))
        mlflow = stack.enter_context(mlflow_server(folder, HERE, artifacts))
        store.client.upload_file(str(min(sample_corpus().glob("*.parquet"))), "turncue", "calls/00000.parquet")
        impatient = {"AWS_MAX_ATTEMPTS": "2", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
        env = without_proxies(ray_environment(**store.env, **mlflow.env, **impatient))
        head, worker = stack.enter_context(machines(2, folder))
        head.start_ray("--num-cpus=1", env=env)
        worker.start_ray("--num-cpus=1", env=env, head=head)
        yield SimpleNamespace(store=store, artifacts=artifacts, mlflow=mlflow, head=head, worker=worker, env=env)


def keys(site, part):
    found = site.store.client.list_objects_v2(Bucket="turncue", Prefix="store/work/stages/").get("Contents", [])
    return {item["Key"]: item["LastModified"] for item in found if part in item["Key"]}


def submit(site):
    run = ["turncue", "run", "--data", "s3://turncue/calls", "--workdir", site.head.disk / "work", "--json"]
    run += [part for setting in SETTINGS for part in ("--set", setting)]
    command = [BIN / "ray", "job", "submit", "--address", f"http://{site.head.address}:8265", "--", *run]
    return subprocess.Popen(command, env=site.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def printed(job, succeeds):
    text = job.communicate(timeout=900)[0]
    print(text)
    assert (job.returncode == 0) == succeeds
    assert "Traceback" not in text
    return text.split("Status message")[0]  # which repeats the log


def versions(site):
    return json_lines(turncue("status", "--json", env=site.env))[0]["versions"]


@pytest.fixture(scope="module")
def retrained(site):
    job = submit(site)
    wait_for(lambda: len(keys(site, "features-")) >= 2 or job.poll() is not None, 600)
    done_before = {key: at for key, at in keys(site, "").items() if key.endswith(".arrow") and "scenes-" in key}
    site.store.kill()
    assert "turncue: s3://turncue/store/work/stages/" in printed(job, succeeds=False)
    site.store.start()

    job = submit(site)
    wait_for(lambda: keys(site, "checkpoint_manager_snapshot") or job.poll() is not None, 600)
    assert site.head.processes("RayTrainWorker")
    site.mlflow.kill()
    site.worker.processes("RayTrainWorker")[0].kill()
    text = printed(job, succeeds=False)
    assert text.count("[unchanged]") == 4
    assert done_before.items() <= keys(site, "").items()
    assert "the model is finished, and the same command will register it: cannot reach" in text
    (curve,) = keys(site, "curve.jsonl")
    steps = [
        json.loads(line)["step"]
        for line in site.store.client.get_object(Bucket="turncue", Key=curve)["Body"].iter_lines()
    ]
    assert (steps[-1], steps.count(1)) == (60, 1)

    site.mlflow.start()
    site.artifacts.kill()
    printed(submit(site), succeeds=False)
    assert versions(site) == {}
    site.artifacts.start()

    assert list(site.worker.own("work/stages").glob("features-*"))
    assert not list(site.worker.own("work/stages").glob("*/*.arrow"))
    assert not list(site.worker.own("work/stages").glob("evaluate-*/report.json"))
    for machine in (site.head, site.worker):
        shutil.rmtree(machine.own("work"))
    text = printed(submit(site), succeeds=True)
    assert text.count("[unchanged]") == 8
    return json.loads(next(line for line in text.splitlines() if line.startswith('{"bundle"')))


def test_4_retraining_on_two_machines_survives_a_worker_s3_and_mlflow(site, retrained, show):
    assert (retrained["version"], retrained["aliases"]) == (1, ["challenger", "champion"])
    assert list(versions(site)) == ["1"]
    show("the killed worker resumed from its checkpoint, no stage was done twice, and one whole version is registered")


def test_5_a_version_restores_its_dataset_and_a_corrupt_bundle_is_refused(site, retrained, tmp_path, show):
    clean = without_proxies(environment(**site.store.env, **site.mlflow.env, HOME=str(tmp_path)))
    assert turncue("restore", "1", "dataset", env=clean, cwd=tmp_path).returncode == 0
    trained_on = {
        key.rsplit("/", 1)[1]: site.store.client.get_object(Bucket="turncue", Key=key)["Body"].read()
        for key in keys(site, "/dataset/")
    }
    assert contents(tmp_path / "dataset") == trained_on != {}

    stored = site.artifacts.client.list_objects_v2(Bucket="turncue")["Contents"]
    (weights,) = (item["Key"] for item in stored if item["Key"].endswith("weights.safetensors"))
    site.artifacts.client.put_object(Bucket="turncue", Key=weights, Body=b"corrupt")
    refused = turncue("serve", "--model", "models:/turncue@champion", env=clean, cwd=tmp_path)
    assert refused.returncode == 1
    assert refused.stderr.endswith("models-turncue-1/weights.safetensors: missing or damaged\n")
    show(f"{len(trained_on)} shards came back byte for byte")
