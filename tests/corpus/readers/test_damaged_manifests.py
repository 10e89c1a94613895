import json
import subprocess
import sys

import pytest

from support.commands import ROOT


@pytest.mark.parametrize("count", [160, pytest.param(3000, marks=pytest.mark.slow)])
def test_a_damaged_manifest_ends_in_rows_or_in_one_line(tmp_path, count):
    (folder := tmp_path / "data").mkdir()
    command = [sys.executable, ROOT / "tests/support/damaged_manifests.py", folder, str(count)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    print(endings := json.loads(done.stdout))
    assert set(endings) == {"rows", "bad rows", "refused"}
    assert sum(endings.values()) == count
