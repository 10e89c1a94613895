"""Spreads work over Ray Data a shard at a time. Each task writes its own files, so output is the same every time."""

import json
import traceback
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from turncue.core.errors import ModelFailure, TurncueError
from turncue_flows.compute import cluster
from turncue_flows.compute.attempts import Attempt
from turncue_flows.core import console
from turncue_flows.core.privacy import stop_usage_reports
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.records import write_json


class Task(NamedTuple):
    work: Callable[[], Any]
    reads: Sequence[Path] = ()
    writes: Path | None = None  # its name may be a pattern
    comes_back: bool = False  # the stage itself reads the one file that this writes
    after_a_death: Callable[[Attempt], Any] | None = None  # the same work, leaving out any file that kills it

    def named(self) -> str:
        first, *others = dict.fromkeys(self.reads)
        return f"{first} and {len(others)} more files" if others else str(first)


def map_shards(
    title: str,
    tasks: Sequence[Task],
    receipts: Path,
    mirror: Mirror,
    log: Path,
    workers: int | None,
    resource: str | None = None,
) -> list[Any]:
    """What each task returned, as JSON. A task whose receipt is in `receipts` is not run again."""
    import ray.data
    from ray import cloudpickle

    cluster.send_logs_to(log)
    paths, finished = [receipts / f"{index:05d}.json" for index in range(len(tasks))], set(mirror.glob(receipts, "*"))
    items = [
        {"task": cloudpickle.dumps(task), "receipt": str(path)}
        for task, path in zip(tasks, paths, strict=True)
        if path not in finished
    ]
    if items:
        # The stage may have made some of their inputs itself.
        mirror.push(*{file for task in tasks for file in task.reads if file.parent == receipts.parent})
        # A worker that an earlier command lost is not held against this one.
        notes = receipts.with_name("attempts") / uuid.uuid4().hex
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        accelerator: dict[str, Any] = (
            {"num_gpus": 1} if resource == "GPU" else {"resources": {resource: 1}} if resource else {}
        )
        pool = ray.data.TaskPoolStrategy(size=min(len(items), workers or cluster.parallelism()))
        done = ray.data.from_items(items, override_num_blocks=len(items)).map(
            partial(_run, cloudpickle.loads, mirror, notes), compute=pool, **accelerator
        )
        with console.progress(title) as advance, cluster.notices_logged():
            for count, outcome in enumerate(done.iter_rows(), start=len(tasks) - len(items) + 1):
                if outcome["traceback"]:
                    raise cluster.unexpected(outcome["error"], outcome["traceback"], log)
                if outcome["error"]:
                    raise TurncueError(outcome["error"])
                advance(count, len(tasks), "shards")
        mirror.remove(notes.parent)
    mirror.pull(receipts, *(task.writes for task in tasks if task.writes and task.comes_back))
    return [json.loads(path.read_text("utf-8")) for path in paths]


def _run(load: Callable[[bytes], Task], mirror: Mirror, notes: Path, item: dict[str, Any]) -> dict[str, str]:
    stop_usage_reports()
    task, receipt = load(item["task"]), Path(item["receipt"])
    name = task.named() if task.reads else f"shard {receipt.stem}"
    try:
        # With a receipt here and none in S3, only the upload failed.
        if not receipt.exists():
            attempt = Attempt(notes / receipt.name, mirror, name)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            for unfinished in _written(task):
                unfinished.unlink()
            mirror.pull(*task.reads)
            write_json(receipt, task.after_a_death(attempt) if attempt.deaths and task.after_a_death else task.work())
        mirror.push(*_written(task))
        mirror.push(receipt)
    except (TurncueError, ModelFailure) as error:
        return {"error": str(error), "traceback": ""}
    except Exception as error:
        return {"error": f"{name}: {error!r}", "traceback": traceback.format_exc()}
    return {"error": "", "traceback": ""}


def _written(task: Task) -> list[Path]:
    return list(task.writes.parent.glob(task.writes.name)) if task.writes else []
