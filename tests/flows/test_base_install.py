import subprocess
import sys

import pytest
import soundfile

from support.commands import ROOT

HEAVY = ["torch", "ray", "mlflow", "dvc", "deepspeed", "transformers", "scipy", "pyarrow"]


def test_detecting_imports_nothing_heavy(two_turns, tmp_path):
    soundfile.write(tmp_path / "call.wav", two_turns, 16000)
    without = f"import sys; sys.modules.update(dict.fromkeys({HEAVY})); from turncue_flows.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", without, "detect", tmp_path / "call.wav"], capture_output=True, text=True
    )
    assert (done.stdout.count("turn_end "), done.stderr) == (2, "")


def test_the_library_imports_without_the_platform():
    everything = (
        "import importlib, pkgutil, sys\n"
        "sys.modules.update(dict.fromkeys(['ray', 'mlflow', 'dvc', 'deepspeed', 'turncue_flows']))\n"
        "import turncue\n"
        "names = [m.name for m in pkgutil.walk_packages(turncue.__path__, 'turncue.') if 'synthesis' not in m.name]\n"
        "print(len([importlib.import_module(name) for name in names]))"
    )
    assert (
        int(subprocess.run([sys.executable, "-c", everything], capture_output=True, text=True, check=True).stdout) > 50
    )


@pytest.mark.slow
def test_a_fresh_base_install_detects_and_names_the_extras_it_lacks(two_turns, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)

    def run(program, *arguments):
        return subprocess.run(
            [tmp_path / "venv/bin" / program, *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    installed = run("pip", "install", "--constraint", ROOT / "constraints.txt", ROOT)
    assert installed.returncode == 0, installed.stderr
    assert not {line.split("==")[0].lower() for line in run("pip", "freeze").stdout.splitlines()} & set(HEAVY)
    soundfile.write(tmp_path / "call.wav", two_turns, 16000)
    assert run("turncue", "detect", "call.wav").stdout.count("turn_end ") == 2
    assert run("turncue", "run").stderr == 'turncue: turncue run needs the train extra: pip install ".[train]"\n'
    assert "serve extra" in run("turncue", "serve").stderr
    assert "registry extra" in run("turncue", "detect", "call.wav", "--model", "models:/turncue@champion").stderr
