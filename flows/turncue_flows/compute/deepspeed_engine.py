"""One Ray Train worker's model under DeepSpeed."""

import os
from collections import deque
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch
import torch
from torch import Tensor, distributed

from turncue.core.device import Device
from turncue.pretrained.tensors import save_one_by_one
from turncue.training.config import ComputeConfig, Schedule
from turncue.training.objective import Batch, Objective
from turncue_flows.compute.checkpoints import CheckpointShards
from turncue_flows.compute.reports import Reporter

_TAG = "state"
# In weights. At DeepSpeed's defaults a worker gathers, and steps, a billion at once, and each bucket takes 2 GB.
_PIECES = {
    "reduce_bucket_size": 20_000_000,
    "allgather_bucket_size": 20_000_000,
    "sub_group_size": 20_000_000,
    "stage3_max_live_parameters": 200_000_000,
    "stage3_max_reuse_distance": 100_000_000,
}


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
        "zero_optimization": zero | _PIECES,
        # torch's own AdamW runs everywhere, with nothing to compile.
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "steps_per_print": 10**9,
    }


def _keep_own_share(objective: Objective, dtype: torch.dtype, settings: dict[str, Any]) -> None:
    """For ZeRO-3, a weight at a time. DeepSpeed would first copy the whole model to each worker's device."""
    import deepspeed

    deepspeed.init_distributed()
    weights: list[Any] = list(objective.parameters())
    for weight in weights:
        # A copy, since the first worker's values are written over it, and the original may be mapped from a file.
        weight.data = weight.data.to(dtype, copy=True)
        if weight is weights[0]:
            deepspeed.zero.Init(torch.nn.ParameterList([weight]), config_dict_or_path=settings, dtype=dtype)
        else:
            weights[0].convert_to_zero_parameters([weight])
    objective.to(weights[0].device)  # its buffers


class DeepSpeedEngine:
    def __init__(
        self, objective: Objective, compute: ComputeConfig, schedule: Schedule, device: Device, shards: CheckpointShards
    ) -> None:
        os.environ["DS_ACCELERATOR"] = device.kind  # read on import
        if device.resource:
            # DeepSpeed takes this as its device's index. Ray shows an Ascend worker only its own, whatever its rank.
            os.environ["LOCAL_RANK"] = str(ray.train.torch.get_device().index)
        import deepspeed

        if device.kind == "cpu":
            # It would spend most of a minute compiling a shared-memory all-reduce, where gloo does well enough.
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self.rank, self.workers = distributed.get_rank(), distributed.get_world_size()
        self.objective, self._shards, dtype = objective, shards, device.dtype(compute.precision)
        self._shapes = {name: weight.shape for name, weight in objective.trainable().items()}
        self.trainable = sum(shape.numel() for shape in self._shapes.values())
        settings = deepspeed_settings(compute, schedule, dtype)
        if compute.zero_stage == 3:
            _keep_own_share(objective, dtype, settings)
        weights = list(objective.to(dtype).trainable().values())
        optimizer = torch.optim.AdamW(
            weights, schedule.learning_rate, (0.9, 0.98), weight_decay=schedule.weight_decay, fused=device.kind != "npu"
        )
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
        with self._shards.own_share(checkpoint) as folder:
            return int(self._engine.load_checkpoint(str(folder), _TAG, load_module_strict=False)[1]["step"])

    def checkpoint(self, step: int) -> None:
        with self._shards.scratch() as folder:
            # Every worker writes its share into a folder of its own, and Ray joins them.
            (folder / _TAG).mkdir()
            self._engine.save_checkpoint(
                str(folder), _TAG, {"step": step}, save_latest=False, exclude_frozen_parameters=True
            )
            self.reporter.report(ray.train.Checkpoint.from_directory(folder))
        # Until this returns, a worker that dies loses the checkpoint.
        ray.train.get_all_reported_checkpoints()

    def save_trained(self, path: Path) -> None:
        """Every worker must call this, since each holds only a share of the weights."""
        from deepspeed.utils import safe_get_full_fp32_param

        def gathered(weight: Tensor) -> Tensor:
            whole = safe_get_full_fp32_param(weight)
            return weight if whole is None else whole

        weights = map(gathered, self.objective.trainable().values())
        if self.rank == 0:
            save_one_by_one(self._shapes, weights, torch.float32, path)
        else:
            deque(weights, maxlen=0)  # each is gathered with the others, and dropped
