"""Installed into a new environment by the README's own words, with no constraints, and used from the README alone."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

from support.calls import assemble
from support.commands import ROOT
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label
from turncue.evaluation.scoring import labelled_rows
from turncue_flows.compute.cluster import free_port

README = (ROOT / "README.md").read_text()
COMMANDS = [shlex.split(line, comments=True) for line in README.splitlines() if line.startswith(("pip ", "turncue "))]
needs_git = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")


class Fresh:
    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        self.folder, self.bin = folder, folder / "venv/bin"
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.files_at_first = self.files()

    def files(self):
        return {path for path in (self.bin.parent / "lib").rglob("*") if path.is_file()}

    def run(self, program, *arguments, cwd=None, check=True):
        done = subprocess.run(
            [self.bin / program, *arguments], cwd=cwd or self.folder, env=self.env, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stdout[-5000:] + done.stderr
        return done


@pytest.fixture
def fresh(two_turns, tmp_path):
    soundfile.write(tmp_path / "call.wav", two_turns, 16000)
    yield Fresh(tmp_path)
    shutil.rmtree(tmp_path / "venv")  # with torch's CUDA build it takes 7 GB


def detects_with_the_base_alone(fresh, turns=2):
    sizes = {file: file.stat().st_size for file in fresh.files() - fresh.files_at_first}
    shipped = sum(size for file, size in sizes.items() if file.suffix != ".pyc")
    print(f"the base install is {shipped / 1e6:.0f} MB, and {sum(sizes.values()) / 1e6:.0f} MB with bytecode")
    assert 1e8 < shipped < 300e6
    assert fresh.run(*COMMANDS[1]).stdout.count("turn_end ") == turns
    (snippet,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    assert fresh.run("python", "-c", snippet).stdout.count("turn_end ") == turns
    assert fresh.run("turncue", "doctor").stdout.count("absent") == 8


def test_the_readmes_first_two_commands(fresh):
    assert COMMANDS[:2] == [["pip", "install", "."], ["turncue", "detect", "call.wav"]]
    fresh.run(*COMMANDS[0], cwd=ROOT)
    detects_with_the_base_alone(fresh)
    for arguments, extra in (
        ("run", "train"),
        ("serve", "serve"),
        ("status", "registry"),
        ("detect call.wav --plot a.png", "plot"),
    ):
        refusal = fresh.run("turncue", *arguments.split(), check=False).stderr
        assert refusal.endswith(f'extra: pip install ".[{extra}]"\n')


@pytest.mark.slow
@needs_git
@pytest.mark.parametrize("releases", ["oldest", "newest"])
def test_the_base_package_passes_its_tests_with_every_release_that_it_allows(fresh, releases):
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [re.sub(r">=([\d.]+).*", r"==\1", requirement) for requirement in needed]
    for_the_tests = ["pytest", "hypothesis", "matplotlib", "praatio", "psutil", "pyarrow", "scipy", "soundfile"]
    for_the_tests += ["onnx", "pyyaml"]
    fresh.run(
        "pip",
        "install",
        "--no-compile",
        f"git+{ROOT.as_uri()}",
        *for_the_tests,
        *(oldest if releases == "oldest" else []),
    )
    print(fresh.run("pip", "freeze").stdout)
    done = fresh.run("pytest", "-q", "tests/audio", "tests/streaming", "tests/flows/cli/test_detect.py", cwd=ROOT)
    print(summary := done.stdout.splitlines()[-1])
    assert int(re.search(r"(\d+) passed", summary)[1]) > 100


@pytest.mark.slow
@needs_git
def test_every_command_in_the_readme_in_a_fresh_clone_on_real_speech(fresh, real_data, sample_rows):
    subprocess.run(["git", "clone", "--quiet", ROOT, clone := fresh.folder / "clone"], check=True)
    fresh.folder = clone
    order = pq.read_table(real_data / "speech/coffee_orders.parquet")["audio"][0]["bytes"].as_py()
    (clone / "order.ogg").write_bytes(order)
    soundfile.write(clone / "call.wav", np.pad(soundfile.read(clone / "order.ogg")[0], (0, 48000)), 16000)
    (clone / "calls").mkdir()
    pq.write_table(pq.read_table(real_data / "speech/coffee_orders.parquet")[:48], orders := clone / "orders.parquet")
    turns = [row for row in labelled_rows([orders], DataConfig(), None, print, print) if row.spans]
    replies = [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2]
    for number in range(8):
        audio, _ = assemble(turns[number::8], replies, [], np.random.default_rng(number), echo=True)
        soundfile.write(clone / f"calls/{number}.wav", audio, 16000)
    assert [command[1] for command in COMMANDS] == ["install", "detect", "install", "serve", "run", "status", "serve"]
    fresh.run(*COMMANDS[0])
    detects_with_the_base_alone(fresh, turns=1)
    for program, *arguments in COMMANDS[2:]:
        if arguments[0] != "serve":
            done = fresh.run(program, *arguments)
            assert done.stdout
            print(done.stdout[-1000:], done.stderr[-3000:])
            continue
        command = [fresh.bin / program, *arguments, "--port", str(port := free_port())]
        with subprocess.Popen(command, cwd=clone, env=fresh.env, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline().startswith(b"Serving ")
                heard = fresh.run("turncue", "detect", "call.wav", "--url", f"127.0.0.1:{port}")
                assert heard.stdout.count("turn_end ") == 1
            finally:
                server.terminate()
