"""What each plug-in adds to its framework's CPU on whole calls, beside what the framework's own detectors add.

Every setup hears the same calls at the same time, in real time, in a process of its own. Run `make test` first, which
installs the frameworks.
"""

import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from turncue.core.clock import SAMPLE_RATE, to_samples
from turncue.evaluation.speed import first_calls

_HERE = Path(__file__).parent
_PLAYER = [_HERE.parent / ".venv-frameworks/bin/python", _HERE / "plugin_call.py"]
# Each plug-in's setup, and what it is held against. Twilio has no detector of its own.
_RIVALS = {
    "pipecat-strategies": "pipecat-own",
    "pipecat-analyzer": "pipecat-own",
    "livekit-session": "livekit-own",
    "twilio-call": "pipecat-own",
}


def _bare(setup: str) -> str:
    return f"{setup.partition('-')[0]}-bare"


def main(audio: list[Path], seconds: Annotated[float, typer.Option(help="It takes this long.")] = 300) -> None:
    samples = np.concatenate(first_calls(audio, seconds, None))[: to_samples(seconds)]
    setups = sorted({*_RIVALS, *_RIVALS.values(), *map(_bare, _RIVALS)})
    with tempfile.TemporaryDirectory() as folder:
        np.save(calls := Path(folder, "calls.npy"), samples)
        players = [subprocess.Popen([*_PLAYER, setup, calls], stdout=subprocess.PIPE) for setup in setups]
        cpu_s = [float(player.communicate()[0]) for player in players]
    total = {setup: 1000 * cost * SAMPLE_RATE / len(samples) for setup, cost in zip(setups, cpu_s, strict=True)}
    print("CPU ms per second of audio")
    for setup, rival in _RIVALS.items():
        ours, theirs = (total[name] - total[_bare(name)] for name in (setup, rival))
        print(
            f"{setup}: adds {ours:.2f} to {total[_bare(setup)]:.2f}; {rival} adds {theirs:.2f}; "
            f"ratio {ours / theirs:.2f}"
        )


if __name__ == "__main__":
    typer.run(main)
