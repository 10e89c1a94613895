"""Every variant of the chart, on a real API server that enforces the restricted pod security standard."""

import gzip
import json
import os
import shlex
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from support.backends import Server, listens, program
from support.commands import ROOT, wait_for
from turncue_flows.compute.cluster import free_port
from turncue_flows.compute.nodes import DISK_VARIABLE
from turncue_flows.recipes.recipe import load_recipe
from turncue_flows.serving.settings import ServerSettings

TRAINS = ["--set=training.run=1", "--set=training.schedule=0 2 * * *", "--set=training.data={s3://bucket/calls}"]
VARIANTS = {
    "plain": [],
    "cpu": [*TRAINS, "--set=serving.settings.capture.to=s3://bucket/calls", "--set=storage.secret=keys"],
    "nvidia": [*TRAINS, "--values=k8s/turncue/values-nvidia.yaml", "--set=serving.workers.accelerator=nvidia"],
    "ascend": [*TRAINS, "--values=k8s/turncue/values-ascend.yaml", "--set=serving.workers.accelerator=ascend"],
    "turnfsm-7b": [*TRAINS, "--values=k8s/turncue/values-nvidia.yaml", "--values=k8s/turncue/values-turnfsm-7b.yaml"],
    "external": ["--set=mlflow.external=https://mlflow.test,mlflow.credentialsSecret=login,redis.external=redis:6379"],
    "training-only": [*TRAINS, "--set=serving.enabled=false,networkPolicy.enabled=false"],
}


@pytest.fixture(scope="module")
def kubectl(outside_data, tmp_path_factory):
    crds = sorted(Path(os.environ.get("KUBERAY_CRDS", outside_data / "kuberay-crds")).glob("*.yaml*"))
    if not crds:
        pytest.skip("no KubeRay CRDs; set KUBERAY_CRDS to their folder")
    folder, (store, peers, port) = tmp_path_factory.mktemp("kube"), (free_port() for _ in range(3))
    (folder / "users.csv").write_text("for-tests,admin,1,system:masters\n")
    subprocess.run([program("openssl"), "genrsa", "-out", folder / "key"], check=True, capture_output=True)
    url = f"http://127.0.0.1:{store}"
    etcd = [program("etcd"), f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
    etcd += [f"--listen-peer-urls=http://127.0.0.1:{peers}"]
    api = [program("kube-apiserver"), f"--etcd-servers={url}", "--bind-address=127.0.0.1", f"--secure-port={port}"]
    api += ["--cert-dir=.", "--token-auth-file=users.csv", "--service-account-issuer=https://kubernetes.default.svc"]
    api += ["--service-account-key-file=key", "--service-account-signing-key-file=key", "--advertise-address=10.0.0.1"]
    api += ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"]
    api += ["--service-cluster-ip-range=10.96.0.0/16"]

    cluster = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "tests", "cluster": cluster}],
        "users": [{"name": "tests", "user": {"token": "for-tests"}}],
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
        "current-context": "tests",
    }
    (folder / "config").write_text(yaml.dump(config))
    connection = f"--kubeconfig={folder}/config"

    def run(*arguments, text=None, check=True):
        command = [program("kubectl"), connection, f"--cache-dir={folder}", "--warnings-as-errors", *arguments]
        done = subprocess.run(command, input=text, capture_output=True, text=True, env={"HOME": str(folder)})
        assert not (check and done.returncode), done.stderr
        return done

    def is_ready():
        return listens("127.0.0.1", port) and not run("get", "--raw=/readyz", check=False).returncode

    with (
        Server(etcd, folder / "etcd.log", lambda: listens("127.0.0.1", store), cwd=folder),
        Server(api, folder / "api.log", is_ready, cwd=folder),
    ):
        for crd in crds:
            text = (gzip.open if crd.suffix == ".gz" else open)(crd, "rt").read()
            run("apply", "--server-side", "--warnings-as-errors=false", "-f-", text=text)
        run("wait", "--for=condition=Established", "crd", "--all")
        run.connection = connection
        yield run


def ray_pods(tree):
    if isinstance(tree, dict):
        yield from [tree["template"]] if "rayStartParams" in tree else []
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else []:
        yield from ray_pods(branch)


def as_pod(template, name, labels=None):
    metadata = template["metadata"] | {"name": name, "labels": template["metadata"]["labels"] | (labels or {})}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_api_server_takes_it(helm, kubectl, variant):
    kubectl("create", "namespace", variant)
    levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    kubectl("label", "namespace", variant, *levels)
    objects = helm(*VARIANTS[variant])
    # The API server checks a pod inside a custom resource only loosely, so each is also made as a pod.
    pods = [as_pod(pod, f"ray-{number}") for number, pod in enumerate(ray_pods(objects))]
    assert len(pods) >= 2
    kubectl(
        "apply",
        "--server-side",
        "--validate=strict",
        f"--namespace={variant}",
        "-f-",
        text=yaml.dump_all(objects + pods),
    )
    for entry in objects:
        if entry["kind"] == "RayService":
            ServerSettings.model_validate(yaml.safe_load(entry["spec"]["serveConfigV2"])["applications"][0]["args"])
        if entry["kind"] == "RayJob":
            words = shlex.split(entry["spec"]["entrypoint"])
            settings = [value for option, value in pairwise(words) if option == "--set"]
            assert load_recipe(words[2], settings).storage == "s3://bucket"


def test_an_upgrade_reaches_the_serving_cluster(kubectl):
    """KubeRay starts a new cluster when its config changes, but it ignores replica limits and tolerations."""

    def upgrade(*options, token="old"):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "turncue-token"}}
        kubectl("apply", "-n", "upgrades", "-f-", text=json.dumps(secret | {"stringData": {"token": token}}))
        command = [program("helm"), kubectl.connection, "-n", "upgrades", "upgrade", "--install", "turncue"]
        subprocess.run([*command, "k8s/turncue", "--set=storage.uri=s3://bucket", *options], cwd=ROOT, check=True)
        spec = json.loads(kubectl("get", "-n", "upgrades", "rayservice/turncue", "-ojson").stdout)["spec"]
        (workers,) = spec["rayClusterConfig"]["workerGroupSpecs"]
        workers["template"]["spec"].pop("tolerations", None)
        return spec["rayClusterConfig"], workers["maxReplicas"]

    kubectl("create", "namespace", "upgrades")
    first, most_pods = upgrade()
    assert upgrade("--set=serving.settings.min_replicas=5,serving.settings.max_replicas=200")[0] == first
    assert most_pods >= 2 * 200  # a replica that is leaving keeps its pod
    assert upgrade("--set=serving.workers.tolerations[0].operator=Exists")[0] != first
    assert upgrade(token="new")[0] != first


def test_a_run_waits_for_the_one_before(helm, kubectl, tmp_path):
    objects = helm(*TRAINS)
    head, worker = ray_pods([entry for entry in objects if entry["kind"] == "RayCronJob"])
    (first_model,) = (entry["spec"]["template"] for entry in objects if entry["kind"] == "Job")
    room = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "100"}
    for name in ("one", "two"):
        metadata = {"name": name, "labels": {"kubernetes.io/os": "linux"}}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": room}}
        kubectl("create", "-f-", text=json.dumps(node))
    kubectl("create", "namespace", "runs")

    def is_placed(name):
        """None until the scheduler has looked at it."""
        status = kubectl("get", "-n", "runs", "pod", name, "-ojsonpath={.status.conditions[0].status}").stdout
        return {"True": True, "False": False}.get(status)

    def starts(template, name, run=None):
        pod = as_pod(template, name, run and {"ray.io/cluster": run})
        kubectl("create", "-n", "runs", "-f-", text=json.dumps(pod))
        wait_for(lambda: is_placed(name) is not None)
        return is_placed(name)

    def end(*names):
        kubectl("delete", "-n", "runs", "pod", *names, "--force", "--warnings-as-errors=false")

    scheduler = [program("kube-scheduler"), kubectl.connection, "--leader-elect=false", "--secure-port=0"]
    with Server(scheduler, tmp_path / "scheduler.log", lambda: True):
        assert starts(first_model, "first-model")
        assert starts(head, "monday-head", "monday")
        assert starts(worker, "monday-worker", "monday")
        assert not starts(head, "tuesday-head", "tuesday")
        assert not starts(worker, "tuesday-worker", "tuesday")
        end("monday-head")
        assert starts(head, "monday-new-head", "monday")
        assert not is_placed("tuesday-head")
        end("monday-new-head", "monday-worker")
        wait_for(lambda: is_placed("tuesday-head") and is_placed("tuesday-worker"))


def test_the_api_server_would_notice_a_wrong_field(helm, kubectl):
    (service,) = (entry for entry in helm() if entry["kind"] == "RayService")
    service["spec"]["serveConfigV3"] = ""
    assert "serveConfigV3" in kubectl("apply", "--server-side", "-f-", text=json.dumps(service), check=False).stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("serving.settings.max_stream=5", "max_stream"),
        ("storage.uri=/disk", "s3://"),
        ("serving.tokenSecret=", "anonymous"),
        ("training.run=1", "training.data"),
    ],
)
def test_wrong_values_are_refused(helm, option, cause):
    with pytest.raises(ValueError, match=cause):
        helm(f"--set={option}")


def test_the_schema_has_every_server_setting():
    schema = json.loads((ROOT / "k8s/turncue/values.schema.json").read_text())
    assert (
        schema["properties"]["serving"]["properties"]["settings"]["properties"].keys()
        == ServerSettings.model_fields.keys()
    )


@pytest.mark.parametrize("name", ["turnfsm-7b", "hithink-1.7b", "tape-4b"])
def test_a_papers_values_give_its_recipe_its_workers_and_tell_it_its_limits(helm, name):
    files = [f"--values=k8s/turncue/values-{part}.yaml" for part in ("nvidia", name)]
    (job,) = (entry for entry in helm(*TRAINS, *files, "--set=training.head.disk=7Gi") if entry["kind"] == "RayJob")
    words = shlex.split(job["spec"]["entrypoint"])
    settings = [value for option, value in pairwise(words) if option == "--set"]
    assert load_recipe(words[2], settings).compute == load_recipe(name).compute
    assert 3600 * int(dict(pairwise(words))["--job-hours"]) == job["spec"]["activeDeadlineSeconds"]
    head, worker = (pod["spec"]["containers"][0] for pod in ray_pods(job))
    assert (
        head["resources"]["limits"]["ephemeral-storage"] == "7Gi" != worker["resources"]["limits"]["ephemeral-storage"]
    )
    assert [variable["name"] for variable in worker["env"]] == [DISK_VARIABLE]


def test_a_setting_stays_one_argument(helm):
    setting = "description=it's $(mine); `really`"
    (job,) = (
        entry
        for entry in helm(*TRAINS, f"--set-json=training.set={json.dumps([setting])}")
        if entry["kind"] == "RayJob"
    )
    shell = subprocess.run(["sh", "-c", f"printf '%s\\n' {job['spec']['entrypoint']}"], capture_output=True, text=True)
    assert shell.stdout.splitlines()[-1] == setting
