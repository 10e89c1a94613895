"""The README's first command, as a newcomer meets it."""

import os
import re
import shutil
import signal
import subprocess
import time
import uuid
from contextlib import suppress

import psutil
import pytest

from support.commands import BIN, environment, wait_for
from turncue.turnfsm.model import pretrained
from turncue_flows import registry
from turncue_flows.recipes.recipe import load_recipe
from turncue_flows.storage.workdir import Workdir

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def env():
    """With the models downloaded, the demo needs no network at all. The mark finds every process that it starts."""
    from transformers import AutoTokenizer

    model = load_recipe("demo").model
    pretrained.load_whisper_encoder(model.encoder.teacher)
    pretrained.load_language_model(model.backbone)
    AutoTokenizer.from_pretrained(model.backbone.name)
    return environment(HF_HUB_OFFLINE="1", SPT_NOENV="1", DEMO_MARK=uuid.uuid4().hex)


def processes_of(env):
    found = psutil.process_iter(["environ", "status"])
    return [
        p
        for p in found
        if (p.info["environ"] or {}).get("DEMO_MARK") == env["DEMO_MARK"] and p.info["status"] != "zombie"
    ]


def memory_of(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_demo_leaves_no_process(env, tmp_path, how):
    with subprocess.Popen(
        [BIN / "turncue", "demo"], cwd=tmp_path, env=env, start_new_session=True, stderr=subprocess.PIPE, text=True
    ) as demo:
        wait_for(lambda: list(tmp_path.glob(".turncue/stages/encoder-*/curve.jsonl")), 300)
        assert any(process.name().startswith("ray::RayTrainW") for process in processes_of(env))
        os.killpg(demo.pid, how)  # as a terminal does
        assert "Traceback" not in demo.communicate(timeout=30)[1]
    if how == signal.SIGKILL:
        wait_for(lambda: not processes_of(env), 15)
    assert demo.returncode != 0
    assert processes_of(env) == []


def test_the_demo_learns_serves_stays_at_home_and_skips_the_second_time(env, tmp_path):
    watch = (
        ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect", "-o", "connects"]
        if shutil.which("strace")
        else []
    )
    with subprocess.Popen(
        [*watch, BIN / "turncue", "demo"],
        cwd=tmp_path,
        env=env | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/production.db"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as demo:
        peak, started = 0, time.monotonic()
        while demo.poll() is None:
            peak = max(peak, memory_of(processes_of(env)))
            time.sleep(2)
        events, progress = demo.communicate()
    print(f"{progress}{events}peak memory {peak / 2**30:.1f} GB, {time.monotonic() - started:.0f} s")
    assert demo.returncode == 0, progress
    client = registry.connect(Workdir(tmp_path / ".turncue"))
    assert client.get_model_version("turncue", "1").tags["gate"] == "passed"  # so it beat the silence timer
    assert registry.aliases(client) == {}
    assert not (tmp_path / "production.db").exists()
    right, shuffled = map(float, re.search(r"dev loss ([\d.]+), dev loss shuffled audio ([\d.]+)", progress).groups())
    assert right < shuffled - 0.1
    assert "turn_start" in events
    assert "turn_end " in events
    assert 2**30 < peak < 8 * 2**30
    assert processes_of(env) == []

    again = subprocess.run([BIN / "turncue", "demo"], cwd=tmp_path, env=env, capture_output=True, text=True, check=True)
    assert again.stderr.count("[unchanged]") == 11
    assert again.stdout == events
    if not watch:
        pytest.skip("all passed but the check on connections, which needs strace")
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', (tmp_path / "connects").read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
