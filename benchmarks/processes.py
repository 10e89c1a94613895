"""Timing a command, with everything that it starts."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

TURNCUE = [sys.executable, "-m", "turncue_flows"]


def timed(command: list[str]) -> tuple[float, float]:
    """Its seconds, and the peak megabytes of all its processes together, with shared pages counted once."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                root = psutil.Process(process.pid)
                peak = max(peak, sum(one.memory_full_info().pss for one in [root, *root.children(recursive=True)]))
                process.wait(2)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - started, peak / 1e6
