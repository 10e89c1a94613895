"""Runs an embedded Ray head for as long as this process's standard input stays open.

The process that starts this one holds the other end of that pipe, so however it ends, Ray ends too.
"""

import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

_GRACE_S = 3


def supervise(scratch: Path, command: list[str]) -> None:
    head = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    owner_gone = threading.Thread(target=sys.stdin.read, daemon=True)
    owner_gone.start()
    seen: set[psutil.Process] = set()
    while True:
        finished = not owner_gone.is_alive() or head.poll() is not None
        # A process whose parent has died is no longer our descendant, so remember them as they come.
        seen = {process for process in seen if process.is_running()} | set(psutil.Process().children(recursive=True))
        if finished:
            break
        owner_gone.join(timeout=1)
    head.terminate()
    for process in psutil.wait_procs(seen, timeout=_GRACE_S)[1]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(seen, timeout=1)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    supervise(Path(sys.argv[1]), sys.argv[2:])
