"""A run that meets a dying worker, a refusing S3 or a full disk stops with one line, and can go on afterwards."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import soundfile
import yaml

from support.backends import KEYS, refusing_proxy, s3_server
from support.commands import BIN, environment, json_lines


def run(*arguments, env, prefix=(), seconds=400):
    """Unlike a hung run, it ends."""
    command = ["timeout", str(seconds), *prefix, BIN / "turncue", "run", *map(str, arguments), "--json"]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def complaint(done):
    """All that a failed run printed besides its progress."""
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    assert done.stderr.splitlines()[-1].startswith("turncue: "), done.stderr
    return done.stderr.splitlines()[-1]


SHARDS = """
import os, sys
from pathlib import Path
from turncue import TurncueError
from turncue_flows.compute import cluster
from turncue_flows.storage.mirror import Mirror
from turncue_flows.compute.shards import Pool, Task

folder = Path(sys.argv[1])

def die():
    os.kill(os.getpid(), 9)

def die_once():
    if not (folder / "died").exists():
        (folder / "died").touch()
        (folder / "half-1").touch()
        die()
    return "survived"

def attempt(name, task):
    try:
        print(Pool(name, folder / name / "receipts", Mirror(folder, None), folder / "log", 1).run([task]))
    except TurncueError as error:
        print(error)

with cluster.connected(folder / "log"):
    attempt("once", Task(die_once, writes=folder / "half-*"))
    attempt("always", Task(die, [Path("huge.wav")]))
    attempt("bug", Task(lambda: 1 / 0, [Path("odd.wav")]))

    (stage := folder / "a b=c#?;%41é").mkdir()
    for name in "ab":
        (stage / f"{name}.parquet").write_bytes(name.encode() * 2**21)
    pool = Pool("files", stage / "receipts", Mirror(folder, None), folder / "log")
    for work in (lambda shard: [shard.stem, len(shard.content)], lambda _: "again"):
        print(pool.map_files(sorted(stage.glob("*.parquet")), work, "{}-*"))
    try:
        pool.map_files([stage / "gone.parquet"], len, "{}-*")
    except TurncueError as error:
        print(error)
"""


@pytest.mark.slow
def test_a_shard_is_tried_again_but_not_for_ever_and_names_its_file(cluster, tmp_path):
    done = subprocess.run([sys.executable, "-c", SHARDS, tmp_path], env=cluster, capture_output=True, timeout=200)
    once, always, bug, whole, resumed, gone = done.stdout.decode().splitlines()
    assert once == "['survived']"
    assert not (tmp_path / "half-1").exists()
    assert always.startswith("huge.wav: its worker died 4 times")
    assert bug.startswith("odd.wav: ZeroDivisionError")
    assert whole == resumed == str([["a", 2**21], ["b", 2**21]])
    assert "gone.parquet" in gone
    assert "Traceback" in (tmp_path / "log").read_text()
    assert not done.stderr


# No known file still crashes the decoder, so this makes any process but the command's crash on opening one.
CRASHING = """
import os, signal, sys

def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("crash.wav") and not sys.argv[0].endswith("turncue"):
        os.kill(os.getpid(), signal.SIGSEGV)

sys.addaudithook(crash)
"""


@pytest.mark.slow
def test_a_file_that_crashes_its_decoder_hurts_only_itself(sample_rows, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(CRASHING)
    (data := tmp_path / "data").mkdir()
    for name, row in zip([*"abcdefghijk", "crash"], sample_rows, strict=False):
        soundfile.write(data / f"{name}.wav", row.samples(), 16000)
    arguments = ["--data", data, "--workdir", tmp_path / "work", "--until", "ingest"]
    done = run(*arguments, env=environment(PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path])), seconds=200)
    assert done.returncode == 0, done.stderr
    assert "11 rows" in done.stderr
    assert "crash.wav: reading it ends the process" in done.stderr
    assert len(done.stderr.splitlines()) < 8, done.stderr


@pytest.fixture
def fine_tune(tiny_recipe, first_run, tmp_path):
    settings = yaml.safe_load(tiny_recipe.read_text())
    del settings["model"]
    settings["train"] |= {"max_steps": 6, "checkpoint_steps": 2, "patience": 9}
    settings |= {"start_from": first_run["bundle"], "evaluate": {"max_dev_rows": 5, "max_test_rows": 5}}
    (tmp_path / "tune.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "tune.yaml"


@pytest.mark.slow
def test_an_s3_error_on_the_first_worker_stops_the_run_which_then_resumes(tiny_recipe, tmp_path):
    """The keys are in the user's home, where `aws configure` puts them."""
    (tmp_path / ".aws").mkdir()
    keys = "".join(f"{name.lower()} = {value}\n" for name, value in KEYS.items())
    (tmp_path / ".aws/credentials").write_text(f"[default]\n{keys}")
    uploads = []

    def refuses(method, path):
        if method == "PUT" and "/train-" in path and path.endswith("/best.json"):
            uploads.append(path)
            return len(uploads) == 2

    # From an untrained model, so that the second checkpoint is sure to be a new best.
    arguments = [tiny_recipe, "--workdir", tmp_path / "work", "--until", "train", "--set", "storage=s3://turncue/store"]
    arguments += ["--set", "compute.workers=2", "--set", "align=null"]
    arguments += ["--set", "train={max_steps: 6, checkpoint_steps: 2, patience: 3, micro_batch_size: 1}"]
    with s3_server(tmp_path / "s3", "127.0.0.1") as s3, refusing_proxy(s3.env["AWS_ENDPOINT_URL"], refuses) as url:
        env = environment(AWS_ENDPOINT_URL=url, HOME=str(tmp_path))
        assert "/best.json: " in complaint(run(*arguments, env=env))
        folder = Path(json_lines(run(*arguments, env=env))[-1]["stages"]["train"])
    steps = [json.loads(line)["step"] for line in (folder / "curve.jsonl").read_text().splitlines()]
    assert (steps.count(1), steps[-1]) == (1, 6)


RAY = """
import json, os, sys
from pathlib import Path
from turncue_flows.compute.cluster import embedded_head

with embedded_head(Path(sys.argv[1])) as address:
    print(json.dumps(os.environ | {"RAY_ADDRESS": address}), flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_a_full_workdir_is_named_in_one_line_and_loses_nothing(fine_tune, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs a user namespace")
    (disk := tmp_path / "disk").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=200m disk "$0" && exec "$@"', disk]
    command = [*mounted, sys.executable, "-c", RAY, tmp_path / "ray.log"]
    with subprocess.Popen(command, env=environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ray:
        env, ballast = json.loads(ray.stdout.readline()), Path(f"/proc/{ray.pid}/root{disk}/ballast")
        inside = ["nsenter", f"--target={ray.pid}", "--user", "--mount", "--preserve-credentials"]

        def until(stage, env=env):
            return run(fine_tune, "--workdir", disk / "work", "--until", stage, env=env, prefix=inside)

        def fails_with_room_for(size, stage, env=env):
            with suppress(OSError), ballast.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**20))
            os.truncate(ballast, ballast.stat().st_size - size)
            line = complaint(until(stage, env))
            assert f"{disk}/work: no space left on its disk" in line
            ballast.unlink()

        fails_with_room_for(0, "ingest", environment())
        fails_with_room_for(4096, "ingest", environment())
        fails_with_room_for(100_000, "ingest")
        json_lines(until("features"))
        fails_with_room_for(100_000, "train")
        json_lines(until("train"))
        fails_with_room_for(100_000, "export")
        assert json_lines(until("register"))[-1]["version"] == 1
