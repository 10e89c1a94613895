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
from support.commands import ROOT
from turncue_flows.compute.cluster import free_port
from turncue_flows.recipes.recipe import load_recipe
from turncue_flows.serving.settings import ServerSettings

TRAINS = ["--set=training.run=1", "--set=training.schedule=0 2 * * *", "--set=training.data={s3://bucket/calls}"]
VARIANTS = {
    "plain": [],
    "cpu": [*TRAINS, "--set=serving.settings.capture.to=s3://bucket/calls", "--set=storage.secret=keys"],
    "nvidia": [*TRAINS, "--values=k8s/turncue/values-nvidia.yaml", "--set=serving.workers.accelerator=nvidia"],
    "ascend": [*TRAINS, "--values=k8s/turncue/values-ascend.yaml", "--set=serving.workers.accelerator=ascend"],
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
    api += ["--disable-admission-plugins=ServiceAccount", "--service-cluster-ip-range=10.96.0.0/16"]

    def run(*arguments, text=None, check=True):
        connection = [f"--server=https://127.0.0.1:{port}", "--token=for-tests", "--insecure-skip-tls-verify"]
        command = [program("kubectl"), *connection, f"--cache-dir={folder}", "--warnings-as-errors", *arguments]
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
        yield run


def ray_pods(tree):
    if isinstance(tree, dict):
        yield from [tree["template"]] if "rayStartParams" in tree else []
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else []:
        yield from ray_pods(branch)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_api_server_takes_it(helm, kubectl, variant):
    kubectl("create", "namespace", variant)
    levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    kubectl("label", "namespace", variant, *levels)
    objects = helm(*VARIANTS[variant])
    # The API server checks a pod inside a custom resource only loosely, so each is also made as a pod.
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": pod["metadata"] | {"name": f"ray-{number}"},
            "spec": pod["spec"],
        }
        for number, pod in enumerate(ray_pods(objects))
    ]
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


def test_a_setting_stays_one_argument(helm):
    setting = "description=it's $(mine); `really`"
    (job,) = (
        entry
        for entry in helm(*TRAINS, f"--set-json=training.set={json.dumps([setting])}")
        if entry["kind"] == "RayJob"
    )
    shell = subprocess.run(["sh", "-c", f"printf '%s\\n' {job['spec']['entrypoint']}"], capture_output=True, text=True)
    assert shell.stdout.splitlines()[-1] == setting
