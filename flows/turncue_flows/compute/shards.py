"""Spreads work over Ray Data a shard at a time. Each task writes its own files, so output is the same every time."""

import json
import pickle
import traceback
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from turncue.core.errors import ModelFailure, TurncueError
from turncue_flows.compute import cluster
from turncue_flows.compute.attempts import Attempt
from turncue_flows.core import console
from turncue_flows.core.privacy import stop_usage_reports
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.records import write_json


class Shard(NamedTuple):
    """A file that Ray Data has read. It is in memory, and not on the worker's disk."""

    name: str
    content: bytes

    @property
    def stem(self) -> str:
        return Path(self.name).stem

    def open(self, mode: str = "rb") -> Any:
        return pa.BufferReader(self.content)


class Task(NamedTuple):
    work: Callable[[], Any]
    reads: Sequence[Path] = ()
    writes: Path | None = None  # its name may be a pattern
    after_crash: Callable[[Attempt], Any] | None = None  # the same work, leaving out any file that kills it


@dataclass(frozen=True)
class Pool:
    """Each call returns what its tasks did, as JSON. A task whose receipt is in `receipts` is not run again."""

    title: str
    receipts: Path
    mirror: Mirror
    log: Path
    workers: int | None = None
    resource: str | None = None
    frees_disk: bool = False  # of what S3 has too
    # A worker that an earlier command lost is not held against this one.
    _command: str = field(default_factory=lambda: uuid.uuid4().hex)

    def map_files(
        self, files: Sequence[Path], work: Callable[[Shard], Any], writes: str, reads: Sequence[Path] = ()
    ) -> list[Any]:
        """Ray Data reads each file, here or in S3, and maps `work` over them. They must differ in name.

        `writes` is a pattern for what that leaves beside `receipts`, with `{}` for the file's stem.
        """
        import ray.data

        def read(waiting: list[int], size: int) -> Any:
            paths = [self.mirror.arrow_path(files[index]) for index in waiting]
            # `read_parquet` would regroup the rows by size, and a stage's output depends on which are together.
            return ray.data.read_binary_files(
                paths,
                filesystem=self.mirror.filesystem(),
                include_paths=True,
                override_num_blocks=len(paths),
                concurrency=size,
            )

        names = [file.name for file in files]
        return self._map(names, [*files, *reads], read, partial(self._run_on_file, work, writes, reads))

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        """For work that is not a function of one stored file."""
        import ray.data
        from ray import cloudpickle

        readers = Counter(file for task in tasks for file in set(task.reads))

        def listed(waiting: list[int], _: int) -> Any:
            shares = ((tasks[index], [file for file in tasks[index].reads if readers[file] == 1]) for index in waiting)
            items = [
                {"name": f"{index:05d}", "task": cloudpickle.dumps(share)}
                for index, share in zip(waiting, shares, strict=True)
            ]
            return ray.data.from_items(items, override_num_blocks=len(items))

        return self._map([f"{index:05d}" for index in range(len(tasks))], list(readers), listed, self._run_listed)

    def _map(
        self, names: list[str], reads: list[Path], source: Callable[[list[int], int], Any], run: Callable[..., Any]
    ) -> list[Any]:
        import ray.data

        cluster.send_logs_to(self.log)
        receipts, finished = list(map(self._receipt, names)), set(self.mirror.glob(self.receipts, "*"))
        if waiting := [index for index, receipt in enumerate(receipts) if receipt not in finished]:
            # The stage may have made some of their inputs itself.
            self.mirror.push(*(file for file in reads if file.parent == self.receipts.parent))
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars = context.print_on_execution_start = False
            cpus = cluster.cores() if cluster.is_embedded() else max(1, int(ray.cluster_resources().get("CPU", 1)))
            pool = ray.data.TaskPoolStrategy(size=(size := min(len(waiting), self.workers or cpus)))
            with console.progress(self.title) as advance, cluster.notices_logged(), self._errors_of_reading(reads):
                done = source(waiting, size).map(run, compute=pool, **cluster.accelerator_options(self.resource))
                for count, outcome in enumerate(done.iter_rows(), start=len(names) - len(waiting) + 1):
                    if outcome["traceback"]:
                        raise cluster.unexpected(outcome["error"], outcome["traceback"], self.log)
                    if outcome["error"]:
                        raise TurncueError(outcome["error"])
                    advance(count, len(names), "shards")
            self.mirror.remove(self._notes.parent)
        self.mirror.pull(self.receipts)
        return [json.loads(receipt.read_text("utf-8")) for receipt in receipts]

    @contextmanager
    def _errors_of_reading(self, reads: list[Path]) -> Iterator[None]:
        """A task's own errors come back as its outcome, so any other is of Ray Data's reading."""
        try:
            yield
        except TurncueError:
            raise
        except Exception as error:
            folder = reads[0].parent if reads else self.receipts.parent
            summary = f"{self.mirror.uri_of(folder) or folder}: {(str(error).strip() or repr(error)).splitlines()[-1]}"
            raise cluster.unexpected(summary, traceback.format_exc(), self.log) from error

    @property
    def _notes(self) -> Path:
        return self.receipts.with_name("attempts") / self._command

    def _receipt(self, name: str) -> Path:
        return self.receipts / f"{name}.json"

    def _run_on_file(
        self, work: Callable[[Shard], Any], writes: str, reads: Sequence[Path], row: dict[str, Any]
    ) -> dict[str, str]:
        shard = Shard(Path(row["path"]).name, row["bytes"])
        task = Task(partial(work, shard), reads, self.receipts.with_name(writes.format(shard.stem)))
        return self._outcome(task, self._receipt(shard.name), row["path"], [])

    def _run_listed(self, row: dict[str, Any]) -> dict[str, str]:
        task, read_by_it_alone = pickle.loads(row["task"])
        first, *others = dict.fromkeys(task.reads or [f"shard {row['name']}"])
        about = f"{first} and {len(others)} more files" if others else str(first)
        return self._outcome(task, self._receipt(row["name"]), about, read_by_it_alone)

    def _outcome(self, task: Task, receipt: Path, about: str, read_by_it_alone: list[Path]) -> dict[str, str]:
        stop_usage_reports()
        try:
            # With a receipt here and none in S3, only the upload failed.
            if not receipt.exists():
                attempt = Attempt(self._notes / receipt.name, self.mirror, about)
                receipt.parent.mkdir(parents=True, exist_ok=True)
                for unfinished in _written(task):
                    unfinished.unlink()
                self.mirror.pull_once(*set(task.reads) - set(read_by_it_alone))
                with self.mirror.borrowed(*read_by_it_alone, keep=not self.frees_disk):
                    result = task.after_crash(attempt) if attempt.deaths and task.after_crash else task.work()
                write_json(receipt, result)
            self.mirror.push(*_written(task))
            self.mirror.push(receipt)
        except (TurncueError, ModelFailure) as error:
            return {"error": str(error), "traceback": ""}
        except Exception as error:
            return {"error": f"{about}: {error!r}", "traceback": traceback.format_exc()}
        finally:
            if self.frees_disk:  # after a failure too, since the next try may be on another machine
                for file in (receipt, *_written(task)):
                    file.unlink(missing_ok=True)
        return {"error": "", "traceback": ""}


def _written(task: Task) -> list[Path]:
    return list(task.writes.parent.glob(task.writes.name)) if task.writes else []
