"""Removes cached stages that no run has used for a while. They are large, and they hold callers' audio."""

import shutil
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from turncue_flows.recipes.pipeline.stage import RECORD
from turncue_flows.storage import s3
from turncue_flows.storage.mirror import Mirror

_KEPT = "evaluate-"  # a run's result names the bundle in it


def prune(stages: Path, mirror: Mirror, days: float) -> None:
    """A stage's record goes first, so that one which is half removed never looks finished."""
    cutoff = time.time() - days * 86400
    for folder in stages.glob("*-*/"):
        if folder.name.startswith(_KEPT) or max(p.lstat().st_mtime for p in (folder, *folder.iterdir())) > cutoff:
            continue
        with suppress(Timeout), FileLock(folder / "lock", timeout=0):
            (folder / RECORD).unlink(missing_ok=True)
            shutil.rmtree(folder / "receipts", ignore_errors=True)
            shutil.rmtree(folder, ignore_errors=True)
    if uri := mirror.uri_of(stages):
        entries, last_used = s3.listing(uri), defaultdict[str, float](float)
        for name, entry in entries.items():
            last_used[name.split("/")[0]] = max(last_used[name.split("/")[0]], entry.modified)
        unused = [name for name in entries if last_used[name.split("/")[0]] < cutoff]
        s3.delete(uri, [name for name in unused if name.endswith(".json")])
        s3.delete(uri, [name for name in unused if not name.endswith(".json")])
