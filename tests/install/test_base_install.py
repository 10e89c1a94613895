import subprocess
import sys

import soundfile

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
        "names = [name for name in names if not name.endswith(('pipecat', 'livekit', 'twilio'))]\n"
        "print(len([importlib.import_module(name) for name in names]))"
    )
    assert (
        int(subprocess.run([sys.executable, "-c", everything], capture_output=True, text=True, check=True).stdout) > 50
    )
