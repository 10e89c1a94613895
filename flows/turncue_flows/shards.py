"""Spreads work over Ray Data a shard at a time. Each task writes its own files, so output is the same every time."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from turncue.errors import TurncueError
from turncue_flows import cluster, console
from turncue_flows.privacy import stop_usage_reports
from turncue_flows.stages.base import write_json


def map_shards(
    title: str,
    tasks: Sequence[Callable[[], Any]],
    receipts: Path,
    log: Path,
    workers: int | None,
    resource: str | None = None,
) -> list[Any]:
    """What each task returned, as JSON. A task whose receipt is in `receipts` is not run again."""
    import ray.data
    from ray import cloudpickle

    cluster.send_logs_to(log)
    receipts.mkdir(exist_ok=True)
    paths = [receipts / f"{index:05d}.json" for index in range(len(tasks))]
    items = [
        {"task": cloudpickle.dumps(task), "receipt": str(path)}
        for task, path in zip(tasks, paths, strict=True)
        if not path.exists()
    ]
    if items:
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        accelerator: dict[str, Any] = (
            {"num_gpus": 1} if resource == "GPU" else {"resources": {resource: 1}} if resource else {}
        )
        pool = ray.data.TaskPoolStrategy(size=workers or cluster.parallelism())
        done = ray.data.from_items(items, override_num_blocks=len(items)).map(
            partial(_run, cloudpickle.loads), compute=pool, **accelerator
        )
        with console.progress(title) as advance:
            for count, outcome in enumerate(done.iter_rows(), start=len(tasks) - len(items) + 1):
                if outcome["error"]:
                    raise TurncueError(outcome["error"])
                advance(count, len(tasks), "shards")
    return [json.loads(path.read_text("utf-8")) for path in paths]


def _run(load: Callable[[bytes], Callable[[], Any]], item: dict[str, Any]) -> dict[str, str]:
    stop_usage_reports()
    try:
        write_json(Path(item["receipt"]), load(item["task"])())
    except TurncueError as error:
        return {"error": str(error)}
    return {"error": ""}
