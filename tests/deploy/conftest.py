import subprocess

import pytest
import yaml

from support.backends import program
from support.commands import ROOT


@pytest.fixture(scope="session")
def helm():
    def render(*options):
        command = [program("helm"), "template", "turncue", "k8s/turncue", "--set=storage.uri=s3://bucket", *options]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if done.returncode:
            raise ValueError(done.stderr)
        return list(filter(None, yaml.safe_load_all(done.stdout)))

    return render
