"""The memory and disk that machines use, and a cap on the memory."""

import os
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

_EVERY_S = 0.5
# What the system cannot take back. Mapped files and their cached pages do not get a container killed.
_HELD = ("RssAnon:", "RssShmem:")


@dataclass
class Peaks:
    memory: int = 0
    disk: int = 0  # of the workdir
    by_process: dict[str, int] = field(default_factory=lambda: defaultdict(int))  # the largest of each title

    def of(self, title):
        return max((size for name, size in self.by_process.items() if title in name), default=0)


def _memory(machine):
    for process in machine.proc.glob("[0-9]*"):
        with suppress(OSError):
            lines = (process / "status").read_text().splitlines()
            title = (process / "cmdline").read_text().replace("\0", " ")[:120].strip()
            yield title, 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(_HELD))


def _disk(machine):
    sizes = {}
    for folder, _, names in os.walk(machine.own("work")):
        for name in names:
            with suppress(OSError):
                found = Path(folder, name).stat()
                sizes[found.st_ino] = found.st_size
    return sum(sizes.values())


@contextmanager
def capped(caps):
    """Yields each machine's peaks. One that passes its cap loses its power, as a container would be killed."""
    peaks, is_over = {machine: Peaks() for machine in caps}, threading.Event()

    def watch():
        while not is_over.wait(_EVERY_S):
            for machine, peak in peaks.items():
                held = list(_memory(machine))
                peak.memory = max(peak.memory, sum(size for _, size in held))
                peak.disk = max(peak.disk, _disk(machine))
                for title, size in held:
                    peak.by_process[title] = max(peak.by_process[title], size)
                if peak.memory > caps[machine]:
                    for killed in peaks:  # or the run would wait for it
                        killed.pull_the_plug()
                    return

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield list(peaks.values())
    finally:
        is_over.set()
        watcher.join()
        for machine, peak in peaks.items():
            assert peak.memory <= caps[machine], f"{machine.address} passed its cap: {dict(peak.by_process)}"
