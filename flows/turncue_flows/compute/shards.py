"""Spreads work over Ray Data a shard at a time. Each task writes its own files, so output is the same every time."""

import json
import pickle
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
    after_crash: Callable[[Attempt], Any] | None = None  # the same work, leaving out any file that kills it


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
        cpus = cluster.cores() if cluster.is_embedded() else max(1, int(ray.cluster_resources().get("CPU", 1)))
        pool = ray.data.TaskPoolStrategy(size=min(len(items), workers or cpus))
        blocks = ray.data.from_items(items, override_num_blocks=len(items))
        done = blocks.map(partial(_run, mirror, notes), compute=pool, **cluster.accelerator_options(resource))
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


def _run(mirror: Mirror, notes: Path, item: dict[str, Any]) -> dict[str, str]:
    stop_usage_reports()
    task, receipt = pickle.loads(item["task"]), Path(item["receipt"])
    first, *others = dict.fromkeys(task.reads or [f"shard {receipt.stem}"])
    name = f"{first} and {len(others)} more files" if others else str(first)
    try:
        # With a receipt here and none in S3, only the upload failed.
        if not receipt.exists():
            attempt = Attempt(notes / receipt.name, mirror, name)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            for unfinished in _written(task):
                unfinished.unlink()
            mirror.pull(*task.reads)
            write_json(receipt, task.after_crash(attempt) if attempt.deaths and task.after_crash else task.work())
        mirror.push(*_written(task))
        mirror.push(receipt)
    except (TurncueError, ModelFailure) as error:
        return {"error": str(error), "traceback": ""}
    except Exception as error:
        return {"error": f"{name}: {error!r}", "traceback": traceback.format_exc()}
    return {"error": "", "traceback": ""}


def _written(task: Task) -> list[Path]:
    return list(task.writes.parent.glob(task.writes.name)) if task.writes else []
