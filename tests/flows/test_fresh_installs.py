"""Installed outside the checkout, and used from the README alone."""

import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from support.calls import assemble
from support.commands import BIN, ROOT
from turncue.corpus.schema import Label
from turncue_flows.cluster import free_port

pytestmark = pytest.mark.slow
README = (ROOT / "README.md").read_text()


class Fresh:
    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        self.folder, self.bin = folder, folder / "venv/bin"
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.files_at_first = self.files()

    def files(self):
        return {path for path in (self.folder / "venv/lib").rglob("*") if path.is_file()}

    def run(self, program, *arguments, cwd=None, check=True):
        done = subprocess.run(
            [self.bin / program, *arguments], cwd=cwd or self.folder, env=self.env, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done

    def install(self, *wanted):
        self.run("pip", "install", "--constraint", ROOT / "constraints.txt", *wanted)


@pytest.fixture
def fresh(two_turns, tmp_path):
    soundfile.write(tmp_path / "call.wav", two_turns, 16000)
    return Fresh(tmp_path)


def detects_with_the_base_alone(fresh):
    sizes = {file: file.stat().st_size for file in fresh.files() - fresh.files_at_first}
    shipped = sum(size for file, size in sizes.items() if file.suffix != ".pyc")
    print(f"the base install is {shipped / 1e6:.0f} MB, and {sum(sizes.values()) / 1e6:.0f} MB with bytecode")
    assert 1e8 < shipped < 300e6
    assert fresh.run("turncue", "detect", "call.wav").stdout.count("turn_end ") == 2
    (snippet,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    assert fresh.run("python", "-c", snippet).stdout.count("turn_end ") == 2
    assert fresh.run("turncue", "doctor").stdout.count("absent") == 8


def test_from_a_git_url(fresh):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    fresh.install(f"git+{ROOT.as_uri()}")
    detects_with_the_base_alone(fresh)
    for arguments, extra in (
        ("run", "train"),
        ("serve", "serve"),
        ("status", "registry"),
        ("detect call.wav --plot a.png", "plot"),
    ):
        assert fresh.run("turncue", *arguments.split(), check=False).stderr.endswith(
            f'extra: pip install ".[{extra}]"\n'
        )


def test_from_a_wheel_through_every_command_in_the_readme(fresh, sample_rows):
    subprocess.run([BIN / "pip", "wheel", "--quiet", "--no-deps", ROOT], cwd=fresh.folder, check=True)
    (wheel,) = fresh.folder.glob("*.whl")
    fresh.install(wheel)
    detects_with_the_base_alone(fresh)
    fresh.install("torch")
    fresh.install(f"{wheel}[train,serve]")
    (empty := fresh.folder / "empty").mkdir()
    assert "became the first champion" in fresh.run("turncue", "run", cwd=empty).stderr

    (fresh.folder / "calls").mkdir()
    turns = [row for row in sample_rows if row.label is Label.COMPLETE and row.duration > 2]
    for number in range(6):
        audio, _ = assemble(
            turns[number::6][:6], [row for row in turns if len(row.spans) == 1], [], np.random.default_rng(number)
        )
        soundfile.write(fresh.folder / f"calls/{number}.wav", audio, 16000)
    commands = [shlex.split(line, comments=True) for line in README.splitlines() if line.startswith("turncue ")]
    assert len(commands) == 5
    for _, *arguments in commands:
        if arguments[0] != "serve":
            assert fresh.run("turncue", *arguments).stdout
            continue
        command = [fresh.bin / "turncue", *arguments, "--port", str(port := free_port())]
        with subprocess.Popen(command, cwd=fresh.folder, env=fresh.env, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline().startswith(b"Serving ")
                assert (
                    fresh.run("turncue", "detect", "call.wav", "--url", f"127.0.0.1:{port}").stdout.count("turn_end ")
                    == 2
                )
            finally:
                server.terminate()
