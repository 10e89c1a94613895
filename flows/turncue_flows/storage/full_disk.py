"""Tells a full disk from other failures. Each library reports one in its own way, and some do not say what it was."""

import os
import re
import shutil
import tempfile
import traceback
from pathlib import Path

from turncue.core.errors import TurncueError
from turncue_flows.storage.workdir import VARIABLE

_WORDS = re.compile("No space left on device|Disk quota exceeded|database or disk is full")
_FULL_BYTES = 2**20
_TIGHT_BYTES = 2**30  # a write that failed may have given its space back


def says_disk_is_full(error: BaseException) -> bool:
    while not _WORDS.search("".join(traceback.format_exception_only(error))):
        if not (earlier := error.__cause__ or error.__context__):
            return False
        error = earlier
    return True


def full_disk_line(error: Exception) -> str | None:
    """What to tell the user, if a disk of this machine is why a command that has a workdir failed."""
    if VARIABLE not in os.environ:
        return None
    is_said, workdir = says_disk_is_full(error), Path(os.environ[VARIABLE])
    remedies = {workdir: "pass --workdir", Path(tempfile.gettempdir()): "set TMPDIR"}
    fullest = min(remedies, key=_free_bytes)
    if _free_bytes(fullest) > (_TIGHT_BYTES if is_said else _FULL_BYTES):
        return None
    # Such an error may have a cause of its own.
    also = f"{error}; " if isinstance(error, TurncueError) and not is_said else ""
    return f"{also}{fullest}: no space left on its disk; free some and run the same command, or {remedies[fullest]}"


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
