import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

from typer.testing import CliRunner

from turncue_flows.cli import app

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def environment(**changes):
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | changes


def turncue(*arguments, env=None, cwd=None):
    command = [BIN / "turncue", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd, timeout=3600)


def in_process(*arguments):
    """The same without the cost of starting Python. A user's mistake is raised, and not printed."""
    with patch.dict(os.environ):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


def json_lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def wait_for(condition, seconds=120, every_s=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every_s)
    return value


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}
