"""Runs the training loop on Ray Train."""

import json
import math
import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import ray.train
import torch
from ray import cloudpickle
from ray.train.torch import TorchTrainer

from turncue.core.device import Device
from turncue.core.errors import TurncueError
from turncue.training.config import ComputeConfig, Schedule
from turncue.training.loop import Loop
from turncue_flows.compute import cluster
from turncue_flows.compute.checkpoints import CheckpointShards
from turncue_flows.compute.deepspeed_engine import DeepSpeedEngine
from turncue_flows.compute.rendezvous import torch_config
from turncue_flows.compute.reports import Point, Relay
from turncue_flows.core.privacy import stop_usage_reports
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.records import CURVE, TRAINED, Summary, write_json

OUTCOME, _BEST, CHECKPOINTS = "outcome.json", "best.json", "checkpoints"
# ZeRO-3 gathers and frees every weight twice a step. From glibc's heap, those blocks would stay with the process.
_GIVE_BACK_LARGE_BLOCKS = {"MALLOC_MMAP_THRESHOLD_": str(2**20)}


@dataclass(frozen=True, kw_only=True)
class Job:
    setup: Callable[[], Any]  # makes the objective, and the training and dev examples
    reads: Sequence[Path]  # weights; examples are streamed
    folder: Path
    mirror: Mirror
    schedule: Schedule
    compute: ComputeConfig
    device: Device
    seed: int


def _work(config: dict[str, bytes]) -> None:
    """No error is caught here. Ray Train must see it to stop the other workers, which would wait for this one."""
    job, context = pickle.loads(config["job"]), ray.train.get_context()
    is_first = context.get_world_rank() == 0
    stop_usage_reports()
    torch.set_num_threads(job.compute.threads or max(1, _cores_of_this_node() // context.get_local_world_size()))
    job.folder.mkdir(parents=True, exist_ok=True)
    job.mirror.pull_once(*job.reads)
    if is_first:
        job.mirror.pull_longer(job.folder / CURVE)
        if job.schedule.patience:
            job.mirror.pull(job.folder / _BEST, job.folder / TRAINED)
    torch.manual_seed(job.seed)
    summary = _train(job, is_first)
    if is_first:
        write_json(job.folder / OUTCOME, summary)
        job.mirror.push(job.folder / TRAINED, job.folder / CURVE, job.folder / OUTCOME)


def _cores_of_this_node() -> int:
    """A container sees every core of its machine, but Ray counts only its CPU quota."""
    here = ray.get_runtime_context().get_node_id()
    (node,) = (node for node in ray.nodes() if node["NodeID"] == here)
    return min(cluster.cores(), int(node["Resources"]["CPU"]))


def _continued(curve: Path) -> TextIO:
    """A full disk may have left half a line at its end."""
    if curve.exists():
        os.truncate(curve, curve.read_bytes().rfind(b"\n") + 1)
    return curve.open("a", buffering=1)


def _train(job: Job, is_first: bool) -> Summary:
    job.device.open()
    objective, train, dev = job.setup()
    shards = CheckpointShards(job.folder / CHECKPOINTS, job.mirror)
    engine = DeepSpeedEngine(objective, job.compute, job.schedule, job.device, shards)
    loop, best = Loop(job.schedule, train, dev, job.seed), _Best(job, engine)
    with _continued(job.folder / CURVE) if is_first else Path(os.devnull).open("w") as curve:

        def note(point: Point) -> None:
            engine.reporter.note(point)
            print(json.dumps(point), file=curve)
            if is_first and not point["step"] % job.schedule.checkpoint_steps:
                with suppress(TurncueError):
                    job.mirror.push(job.folder / CURVE)

        steps = loop.run(engine, note, best.stops if job.schedule.patience else None)
    engine.reporter.report()
    scores = loop.validate(engine, dev)
    for name, control in objective.controls(dev).items():
        scores |= {f"{key}_{name}": value for key, value in loop.validate(engine, control).items()}
    if not best.step or best.is_beaten_by(scores):
        best.keep(steps, scores)
    return {"steps": steps, "best_step": best.step, "trainable": engine.trainable, "losses": best.scores}


class _Best:
    """The weights that the stage will leave, and their scores. Every worker decides alike, after a restart too."""

    step: int
    scores: dict[str, float]

    def __init__(self, job: Job, engine: DeepSpeedEngine) -> None:
        self._job, self._engine, self._record = job, engine, job.folder / _BEST
        is_resumed = engine.rank == 0 and job.schedule.patience and self._record.exists()
        # The first worker's record is ahead of the others' if its upload failed.
        kept: list[Any] = [json.loads(self._record.read_text("utf-8")) if is_resumed else (0, {})]
        torch.distributed.broadcast_object_list(kept)
        self.step, self.scores = kept[0]

    def is_beaten_by(self, scores: dict[str, float]) -> bool:
        is_lower = scores.get("dev_loss", math.inf) < self.scores.get("dev_loss", math.inf)
        return is_lower and self._engine.objective.may_be_best(scores)

    def keep(self, step: int, scores: dict[str, float]) -> None:
        weights = self._job.folder / TRAINED
        self.step, self.scores = step, scores
        self._engine.save_trained(partial := weights.with_suffix(".partial"))
        if self._engine.rank == 0:
            partial.replace(weights)
            write_json(self._record, (step, scores))

    def stops(self, step: int, scores: dict[str, float]) -> bool:
        job = self._job
        assert job.schedule.patience
        if self.is_beaten_by(scores):
            self.keep(step, scores)
            if self._engine.rank == 0:
                job.mirror.push(job.folder / TRAINED)
                job.mirror.push(self._record)
        return bool(self.step) and step - self.step >= job.schedule.patience * job.schedule.checkpoint_steps


def ray_trainer(job: Job, relay: Relay) -> TorchTrainer:
    device = job.device
    return TorchTrainer(
        _work,
        # As bytes, so that Ray's controller does not import the model's code only to pass it on.
        train_loop_config={"job": cloudpickle.dumps(job)},
        torch_config=torch_config(device),
        scaling_config=ray.train.ScalingConfig(
            num_workers=job.compute.workers,
            use_gpu=device.resource == "GPU",
            resources_per_worker={"CPU": 1} | ({device.resource: 1} if device.resource else {}),
            # A worker asks for one CPU, and uses all that its node has to spare.
            placement_strategy="PACK" if device.resource else "SPREAD",
        ),
        run_config=ray.train.RunConfig(
            name=CHECKPOINTS,
            storage_path=job.mirror.arrow_path(job.folder),
            storage_filesystem=job.mirror.filesystem(),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            callbacks=[relay],
            worker_runtime_env={"env_vars": _GIVE_BACK_LARGE_BLOCKS} if job.compute.zero_stage == 3 else None,
        ),
    )
