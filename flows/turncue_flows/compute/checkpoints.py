"""One worker's share of a checkpoint, on its way to and from Ray Train's storage."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray.train

from turncue_flows.storage import s3
from turncue_flows.storage.mirror import Mirror

_OWNER = re.compile(r"zero_pp_rank_(\d+)_")  # in the names of DeepSpeed's files; any other is for every worker


class CheckpointShards:
    def __init__(self, folder: Path, mirror: Mirror) -> None:
        self._rank, self._is_in_s3 = ray.train.get_context().get_world_rank(), bool(mirror.uri)
        self._scratch = folder / f"worker-{self._rank}"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Always the same folder, so that what a killed worker left there does not pile up."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir(parents=True)
        try:
            yield self._scratch
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    @contextmanager
    def own_share(self, checkpoint: ray.train.Checkpoint) -> Iterator[Path]:
        """A folder to restore from. `checkpoint.as_directory` would fetch every worker's share."""
        if not self._is_in_s3:
            yield Path(checkpoint.path)
            return
        with self.scratch() as folder:
            for file in s3.download(s3.SCHEME + checkpoint.path, folder, lambda file, _: self._is_own(file)):
                # DeepSpeed opens no other worker's file, but it looks for them all.
                file.parent.mkdir(exist_ok=True)
                file.touch()
            yield folder

    def _is_own(self, file: Path) -> bool:
        return not (owner := _OWNER.search(file.name)) or int(owner[1]) == self._rank
