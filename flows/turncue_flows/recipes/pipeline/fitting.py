"""Starts a stage's training, and follows it from the driver."""

import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from turncue.core.device import Device
from turncue.core.errors import TurncueError
from turncue_flows import registry
from turncue_flows.compute import cluster, reports
from turncue_flows.compute.trainer import CHECKPOINTS, OUTCOME, Job, ray_trainer
from turncue_flows.core import console
from turncue_flows.recipes.pipeline.stage import Context
from turncue_flows.registry.tracking import curve_name
from turncue_flows.storage.full_disk import says_disk_is_full
from turncue_flows.storage.records import Summary


def fit(context: Context[Any], setup: Callable[[], Any], reads: Sequence[Path], device: Device) -> Summary:
    """Carries on from the stage's last checkpoint, if there is one, and again after a worker has died."""
    run, compute = context.run, context.run.recipe.compute
    cluster.send_logs_to(run.workdir.log)
    job = Job(
        setup=setup,
        reads=reads,
        folder=context.folder,
        mirror=run.mirror,
        schedule=getattr(run.recipe, context.name),
        compute=compute,
        device=device,
        seed=run.recipe.seed,
    )
    # Ray Train's own retries would also repeat the errors that a restart cannot mend.
    for restarts_left in reversed(range(compute.max_failures + 1)):
        with reports.relay() as relay:
            # Off the main thread, Ray Train leaves Ctrl-C to us.
            _follow(context, relay, finished := _in_background(ray_trainer(job, relay).fit))
        if not (error := finished.exception()):
            break
        for cause in getattr(error, "worker_failures", {}).values():
            if isinstance(cause, TurncueError | FloatingPointError):
                raise TurncueError(str(cause))
        summary = f"{context.name} failed: {str(error).strip().splitlines()[-1]}"
        failure = cluster.unexpected(summary, str(error), run.workdir.log)
        if not restarts_left or says_disk_is_full(error):
            raise failure from error
    run.mirror.pull(context.folder / OUTCOME)
    run.mirror.remove(context.folder / CHECKPOINTS)
    return json.loads((context.folder / OUTCOME).read_text("utf-8"))


def _follow(context: Context[Any], relay: reports.Relay, finished: Future[Any]) -> None:
    """Training goes on while MLflow is away, and its curve is logged later."""
    run, unlogged, warned, is_over = context.run, list[reports.Point](), False, False
    with console.progress(context.name) as advance, cluster.notices_logged():
        while not is_over:
            is_over = bool(wait([finished], timeout=1).done)
            if points := relay.received():
                loss = sum(point["loss"] for point in points) / len(points)
                advance(points[-1]["step"], points[-1]["steps"], f"loss {loss:.3f}")
            unlogged += points
            try:
                with registry.errors_about("MLflow"):
                    run.tracker.log_curve(curve_name(run.recipe.kind, context.name), unlogged)
                unlogged = []
            except TurncueError as error:
                if not warned:
                    console.say(f"{context.name:<9} goes on unwatched: {error}")
                warned = True


def _in_background(work: Callable[[], Any]) -> Future[Any]:
    """On a thread that does not keep an interrupted process alive, as an executor's would."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
