"""Large files between the chart's pods and its MLflow, on real servers."""

import random
import subprocess
import sys

import boto3
from botocore.config import Config

from support.backends import mlflow_server, s3_server, without_proxies
from support.commands import environment

ROUND_TRIP = """
from pathlib import Path
from turncue_flows import registry
from turncue_flows.storage.workdir import Workdir

client = registry.connect(Workdir.choose())
run = client.create_run("0").info.run_id
client.log_artifacts(run, "bundle", "bundle")
registry.download(f"runs:/{run}/bundle", Path.cwd()).rename("fetched")
"""


def mlflow_settings(objects):
    """Those of every pod, and those of the server."""
    (shared,) = (entry["data"] for entry in objects if entry["kind"] == "ConfigMap")
    (pod,) = (entry["spec"]["template"]["spec"] for entry in objects if entry["kind"] == "Deployment")
    shared = {name: value for name, value in shared.items() if name.startswith("MLFLOW_") and "URI" not in name}
    return shared, shared | {each["name"]: each["value"] for each in pod["containers"][0]["env"] if "value" in each}


def test_a_large_file_goes_past_the_proxy(helm, tmp_path):
    (tmp_path / "bundle").mkdir()
    (tmp_path / "bundle/weights").write_bytes(weights := random.Random(0).randbytes(20 * 2**20))
    with s3_server(tmp_path / "s3", "127.0.0.1") as s3:
        pods, server = mlflow_settings(helm(f"--set=storage.env.AWS_ENDPOINT_URL={s3.env['AWS_ENDPOINT_URL']}"))
        s3.env |= {name: server[name] for name in pods}
        with mlflow_server(tmp_path, "127.0.0.1", s3) as mlflow:
            env = without_proxies(environment(**pods, **mlflow.env, MLFLOW_MULTIPART_UPLOAD_MINIMUM_FILE_SIZE="1"))
            subprocess.run([sys.executable, "-c", ROUND_TRIP], cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "fetched/weights").read_bytes() == weights
    requests = mlflow.log.read_text()
    assert "/mpu/complete/" in requests
    assert "/presigned/" in requests
    assert "/mlflow-artifacts/artifacts/" not in requests


def test_on_aws_a_link_names_the_buckets_region(helm):
    style = mlflow_settings(helm())[1]["MLFLOW_BOTO_CLIENT_ADDRESSING_STYLE"]
    client = boto3.Session("key", "secret", region_name="eu-south-1").client(
        "s3", config=Config(signature_version="s3v4", s3={"addressing_style": style})
    )
    link = client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "weights"})
    assert link.startswith("https://bucket.s3.eu-south-1.amazonaws.com/")
