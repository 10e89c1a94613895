"""One Ray Train worker's model under DeepSpeed."""

import os
import tempfile
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch
import torch
from safetensors.torch import save_file
from torch import Tensor, distributed

from turncue.core.device import Device
from turncue.training.config import ComputeConfig, Schedule
from turncue.training.objective import Batch, Objective
from turncue_flows.compute.reports import Reporter

_TAG = "state"


def deepspeed_settings(compute: ComputeConfig, schedule: Schedule, dtype: torch.dtype) -> dict[str, Any]:
    zero: dict[str, Any] = {"stage": compute.zero_stage}
    if compute.offload != "none":
        zero["offload_optimizer"] = {"device": "cpu"}
    if compute.offload == "all":
        zero["offload_param"] = {"device": "cpu"}
    return {
        "train_batch_size": schedule.batch_size,
        "train_micro_batch_size_per_gpu": schedule.micro_batch(compute.workers),
        "gradient_clipping": 1.0,
        "bf16": {"enabled": dtype == torch.bfloat16},
        # DeepSpeed's buckets default to 2 GB each, whatever the size of the model.
        "zero_optimization": zero | {"reduce_bucket_size": 20_000_000, "allgather_bucket_size": 20_000_000},
        # torch's own AdamW runs everywhere, with nothing to compile.
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "steps_per_print": 10**9,
    }


class DeepSpeedEngine:
    def __init__(self, objective: Objective, compute: ComputeConfig, schedule: Schedule, device: Device) -> None:
        os.environ["DS_ACCELERATOR"] = device.kind  # read on import
        if device.resource:
            # DeepSpeed takes this as its device's index. Ray shows an Ascend worker only its own, whatever its rank.
            os.environ["LOCAL_RANK"] = str(ray.train.torch.get_device().index)
        import deepspeed

        if device.kind == "cpu":
            # It would spend most of a minute compiling a shared-memory all-reduce, where gloo does well enough.
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self.rank, self.workers = distributed.get_rank(), distributed.get_world_size()
        self.objective, dtype = objective, device.dtype(compute.precision)
        weights = list(objective.to(dtype).trainable().values())
        self.trainable = sum(weight.numel() for weight in weights)
        optimizer = torch.optim.AdamW(
            weights, schedule.learning_rate, (0.9, 0.98), weight_decay=schedule.weight_decay, fused=device.kind != "npu"
        )
        settings = deepspeed_settings(compute, schedule, dtype)
        self._engine = deepspeed.initialize(model=objective, optimizer=optimizer, config=settings)[0]
        self.reporter = Reporter(self.mean_over_workers)

    def losses(self, batch: Batch) -> Tensor:
        self._engine.train(torch.is_grad_enabled())
        return self._engine({name: tensor.to(self._engine.device) for name, tensor in batch.items()})

    def learn(self, loss: Tensor, learning_rate: float) -> None:
        for group in self._engine.optimizer.param_groups:
            group["lr"] = learning_rate
        self._engine.backward(loss)
        self._engine.step()

    def mean_over_workers(self, value: float) -> float:
        total = torch.tensor([value], device=self._engine.device)
        distributed.all_reduce(total)
        return total.item() / self.workers

    def restore(self) -> int:
        checkpoint = ray.train.get_checkpoint()
        if checkpoint is None:
            return 0
        with checkpoint.as_directory() as folder:
            return int(self._engine.load_checkpoint(folder, _TAG, load_module_strict=False)[1]["step"])

    def checkpoint(self, step: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            # Every worker writes its share into a folder of its own, and Ray joins them.
            (Path(folder) / _TAG).mkdir()
            self._engine.save_checkpoint(
                folder, _TAG, {"step": step}, save_latest=False, exclude_frozen_parameters=True
            )
            self.reporter.report(ray.train.Checkpoint.from_directory(folder))
        # Until this returns, a worker that dies loses the checkpoint.
        ray.train.get_all_reported_checkpoints()

    def save_trained(self, path: Path) -> None:
        """Every worker must call this, since each holds only a share of the weights."""
        from deepspeed.utils import safe_get_full_fp32_param

        weights = {}
        for name, weight in self.objective.trainable().items():
            whole = safe_get_full_fp32_param(weight)
            if self.rank == 0:
                weights[name] = (weight if whole is None else whole).detach().to("cpu", torch.float32, copy=True)
        if self.rank == 0:
            save_file(weights, path)
