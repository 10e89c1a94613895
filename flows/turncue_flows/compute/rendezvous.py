"""How training workers find each other."""

import os
import tempfile
import uuid
from pathlib import Path
from typing import Any

import ray.train
from ray.train.torch import TorchConfig
from torch import distributed

from turncue.core.device import Device
from turncue_flows.compute import cluster


def torch_config(device: Device) -> TorchConfig:
    kind = _FileRendezvous if cluster.is_embedded() and device.kind == "cpu" else TorchConfig
    return kind(backend=device.collectives)


class _FileRendezvous(TorchConfig):
    """torch's usual meeting point is a port open on every interface, which one machine has no need for."""

    @property
    def backend_cls(self) -> type:
        class Backend(super().backend_cls):  # type: ignore[misc]
            def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
                worker_group.execute(_join, name=f"turncue-{uuid.uuid4().hex}", backend=backend_config.backend)

        return Backend


def _join(name: str, backend: str) -> None:
    context = ray.train.get_context()
    rank, workers = context.get_world_rank(), context.get_world_size()
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    os.environ["WORLD_SIZE"] = os.environ["LOCAL_WORLD_SIZE"] = str(workers)
    distributed.init_process_group(backend, Path(tempfile.gettempdir(), name).as_uri(), rank=rank, world_size=workers)
