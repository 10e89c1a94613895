"""Whether what a run's stages need fits the machines that there are."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from turncue_flows.compute.nodes import Node

GB = 1e9
# Ray's own processes, as measured. The head's figure includes the driver.
HEAD_MEMORY, NODE_MEMORY = 1.9 * GB, 0.4 * GB
_SIZES_PASSING_THROUGH_STORAGE = 2  # the last checkpoint stays until the next is whole


class Need(NamedTuple):
    """One stage's, in bytes."""

    workers: int = 1  # that must run at once
    memory: float = 0  # of each worker
    device_memory: float = 0
    scratch: float = 0  # each worker's disk, until the stage ends
    checkpoint: float = 0
    stored: float = 0  # what it leaves, in the workdir or in S3
    on_worker: float = 0  # with S3, what it leaves on a worker's machine
    on_head: float = 0


def node_memory(need: Need, workers: int, is_head: bool = False) -> float:
    return (HEAD_MEMORY if is_head else NODE_MEMORY) + workers * need.memory


def worker_disk(needs: Mapping[str, Need], stage: str, workers: int) -> float:
    """With S3, by the end of that stage."""
    return sum(need.on_worker for need in _up_to(needs, stage)) + workers * needs[stage].scratch


def head_disk(needs: Mapping[str, Need]) -> float:
    """With S3."""
    return sum(need.on_head for need in needs.values())


def storage(needs: Mapping[str, Need], stage: str) -> float:
    """By the end of that stage."""
    passing = _SIZES_PASSING_THROUGH_STORAGE * needs[stage].checkpoint
    return sum(need.stored for need in _up_to(needs, stage)) + passing


def shortages(needs: Mapping[str, Need], nodes: Sequence[Node], has_s3: bool) -> Iterator[str]:
    """`needs` are in the order of the stages."""
    (head,) = (node for node in nodes if node.is_head)
    name = "this machine" if len(nodes) == 1 and head.slots else "the head"
    if head.memory < HEAD_MEMORY:
        yield f"Ray and the run need {_gb(HEAD_MEMORY)} of memory, and {name} has {_gb(head.memory)}"
    for stage, need in needs.items():
        yield from _of_workers(needs, stage, nodes, has_s3)
        if not has_s3 and (wanted := storage(needs, stage) + need.workers * need.scratch) > head.disk:
            yield f"by {stage} the workdir needs {_gb(wanted)} of disk, and has {_gb(head.disk)}"
    if has_s3 and head_disk(needs) > head.disk:
        yield f"the dataset and the bundle need {_gb(head_disk(needs))} of disk, and {name} has {_gb(head.disk)}"


def _of_workers(needs: Mapping[str, Need], stage: str, nodes: Sequence[Node], has_s3: bool) -> Iterator[str]:
    need, working = needs[stage], [node for node in nodes if node.slots]
    # A cluster with too few machines may yet grow, so only those that it has must be able to do their part.
    wanted = min(need.workers, sum(node.slots for node in working))
    limits: dict[str, Callable[[Node, int], tuple[float, float]]] = {
        "memory": lambda node, workers: (node_memory(need, workers, node.is_head), node.memory),
        "memory on each accelerator": lambda node, _: (need.device_memory, node.device_memory),
        "disk": lambda node, workers: (worker_disk(needs, stage, workers) if has_s3 else -math.inf, node.disk),
    }
    for what, limit in limits.items():
        seats = [sum(_fits(*limit(node, count + 1)) for count in range(node.slots)) for node in working]
        if sum(seats) < wanted:
            held, node = max((held, node) for held, node in zip(seats, working, strict=True) if held < node.slots)
            workers = max(held + 1, min(node.slots, math.ceil(wanted / len(working))))
            takes, has = map(_gb, limit(node, workers))
            who = f"{workers} worker{'s' * (workers > 1)}"
            where = "this machine" if len(nodes) == 1 else "a machine"
            yield f"{stage} needs {takes} of {what} for {who} on {where} that has {has}"


def _fits(takes: float, has: float) -> bool:
    return takes <= has


def _up_to(needs: Mapping[str, Need], stage: str) -> list[Need]:
    return list(needs.values())[: list(needs).index(stage) + 1]


def _gb(size: float) -> str:
    return f"{max(0, size) / GB:.{1 if size >= GB else 3}f} GB"
