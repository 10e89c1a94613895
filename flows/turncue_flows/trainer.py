"""Runs the training loop on Ray Train, and follows it from the driver."""

import json
import os
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchTrainer

from turncue.device import Device
from turncue.errors import TurncueError
from turncue.training.config import ComputeConfig, Schedule
from turncue.training.loop import Loop
from turncue.training.setups import Setup
from turncue_flows import cluster, console
from turncue_flows.deepspeed_engine import DeepSpeedEngine
from turncue_flows.privacy import stop_usage_reports
from turncue_flows.rendezvous import torch_config
from turncue_flows.stages.base import Context, Summary, write_json
from turncue_flows.tracking import CURVE, Curve

_OUTCOME = "outcome.json"


@dataclass(frozen=True)
class _Job:
    setup: Callable[[], Setup]
    schedule: Schedule
    compute: ComputeConfig
    device: Device
    seed: int
    trained: Path


def _work(config: dict[str, _Job]) -> None:
    job, folder = config["job"], config["job"].trained.parent
    stop_usage_reports()
    torch.set_num_threads(
        job.compute.threads or max(1, cluster.cores() // ray.train.get_context().get_local_world_size())
    )
    torch.manual_seed(job.seed)
    try:
        job.device.open()
        objective, train, dev = job.setup()
        engine = DeepSpeedEngine(objective, job.compute, job.schedule, job.device)
        loop = Loop(job.schedule, train, dev, job.seed)
        with (folder / CURVE if engine.rank == 0 else Path(os.devnull)).open("a", buffering=1) as curve:
            loop.run(engine, lambda point: print(json.dumps(point), file=curve))
    except (TurncueError, FloatingPointError) as error:
        # Every worker meets these alike, and would meet them again after a restart.
        if torch.distributed.get_rank() == 0:
            write_json(folder / _OUTCOME, {"error": str(error)})
        return
    held_out = {"dev_loss": dev} | {f"dev_loss_{name}": control for name, control in objective.controls(dev).items()}
    losses = {name: loop.validate(engine, examples) for name, examples in held_out.items() if len(examples.lengths)}
    engine.save_trained(job.trained)
    if engine.rank == 0:
        write_json(folder / _OUTCOME, {"steps": loop.steps, "trainable": engine.trainable, "losses": losses})


def fit(context: Context, setup: Callable[[], Setup], schedule: Schedule, device: Device, trained: Path) -> Summary:
    """Carries on from the last checkpoint in the stage's folder, if there is one."""
    run, compute, checkpoints = context.run, context.run.recipe.compute, context.folder / "checkpoints"
    cluster.send_logs_to(run.workdir.log)
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": _Job(setup, schedule, compute, device, run.recipe.seed, trained)},
        torch_config=torch_config(device),
        scaling_config=ray.train.ScalingConfig(
            num_workers=compute.workers,
            use_gpu=device.resource == "GPU",
            resources_per_worker={"CPU": 1} | ({device.resource: 1} if device.resource else {}),
        ),
        run_config=ray.train.RunConfig(
            name=checkpoints.name,
            storage_path=str(checkpoints.parent),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            failure_config=ray.train.FailureConfig(max_failures=compute.max_failures),
        ),
    )
    # Off the main thread, Ray Train leaves Ctrl-C to us.
    finished, curve = _in_background(trainer.fit), Curve(context.name, context.folder)
    with console.progress(context.name) as advance:
        while not finished.done():
            wait([finished], timeout=2)
            if points := run.tracker.follow(curve):
                loss = sum(point["loss"] for point in points) / len(points)
                advance(points[-1]["step"], points[-1]["steps"], f"loss {loss:.3f}")
    if error := finished.exception():
        with run.workdir.log.open("a") as log:
            print(error, file=log)
        raise TurncueError(f"{context.name} failed: {str(error).strip().splitlines()[-1]} (see {run.workdir.log})")
    outcome: Summary = json.loads((context.folder / _OUTCOME).read_text("utf-8"))
    if "error" in outcome:
        raise TurncueError(outcome["error"])
    shutil.rmtree(checkpoints, ignore_errors=True)
    return outcome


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
