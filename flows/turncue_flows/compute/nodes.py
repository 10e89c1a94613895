"""How much memory and disk each machine of the cluster has."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from turncue.core.device import Device
from turncue_flows.compute import cluster

# Limits in bytes that a container cannot see from inside, such as that of a pod's disk.
MEMORY_VARIABLE, DISK_VARIABLE = "TURNCUE_NODE_MEMORY", "TURNCUE_NODE_DISK"
_CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_ANSWER_S = 120


class Node(NamedTuple):
    memory: float
    disk: float  # that a stage may fill
    slots: int = 0  # for workers: its accelerators, or else its CPUs
    device_memory: float = float("inf")  # of each accelerator
    is_head: bool = False


def this_machine(folder: Path, downloads: Mapping[str, float]) -> Node:
    """What a stage's `folder` holds counts as free, since an earlier try left it there for the same work.

    `downloads` are the sizes of pretrained models, by name. Those that are yet to come take their room first.
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    limits = [file.read_text() for file in _CGROUP_LIMITS if file.exists()] + [os.environ.get(MEMORY_VARIABLE, "")]
    installed = psutil.virtual_memory().total + psutil.swap_memory().total
    memory = min([installed, *(int(limit) for limit in limits if limit.strip().isdigit())])
    disk: float = shutil.disk_usage(_existing(folder)).free + _size_of(folder)
    disk = min(disk, int(os.environ.get(DISK_VARIABLE, disk)))
    if _existing(cache := Path(HF_HUB_CACHE)).stat().st_dev == _existing(folder).stat().st_dev:
        remote = {name: size for name, size in downloads.items() if not Path(name).exists()}
        cached = {name: _size_of(cache / f"models--{name.replace('/', '--')}" / "snapshots") for name in remote}
        disk -= sum(max(0, size - cached[name]) for name, size in remote.items())
    return Node(memory, disk)


def survey(folder: Path, downloads: Mapping[str, float], device: Device) -> list[Node]:
    """One that is too busy to answer is taken to be large enough."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here, unknown = ray.get_runtime_context().get_node_id(), Node(float("inf"), float("inf"))
    slots = {
        node["NodeID"]: int(node["Resources"].get(device.resource or "CPU", 0)) for node in ray.nodes() if node["Alive"]
    }
    measure = ray.remote(num_cpus=0, **cluster.accelerator_options(device.resource))(_with_its_device)
    asked = {
        node: measure.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
            folder, downloads, device
        )
        for node, count in slots.items()
        if count and (node != here or device.resource)
    }
    ready = ray.wait(list(asked.values()), num_returns=len(asked), timeout=_ANSWER_S)[0] if asked else []
    found = {here: this_machine(folder, downloads if slots[here] else {})}
    for node, answer in asked.items():
        found[node] = ray.get(answer) if answer in ready else unknown
        ray.cancel(answer)
    return [machine._replace(slots=slots[node], is_head=node == here) for node, machine in found.items()]


def _with_its_device(folder: Path, downloads: Mapping[str, float], device: Device) -> Node:
    node = this_machine(folder, downloads)
    if not device.resource:
        return node
    import torch

    return node._replace(device_memory=getattr(torch, device.open().type).get_device_properties(0).total_memory)


def _existing(path: Path) -> Path:
    return next(one for one in (path, *path.parents) if one.exists())


def _size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
