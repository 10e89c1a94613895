"""Training's metrics on their way from the workers, through Ray Train's controller, to the driver."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray.train
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

Point = dict[str, float]  # of one step
_POINTS = "points"
# The controller takes one report every 2 s, and a worker that has another ready waits for it.
_REPORT_EVERY_S = 4


class Reporter:
    """Ray Train wants as many reports from each worker as from the others."""

    def __init__(self, mean_over_workers: Callable[[float], float]) -> None:
        self._mean_over_workers = mean_over_workers
        self._points: list[Point] = []
        self._reported_at = time.monotonic()

    def note(self, point: Point) -> None:
        """The newest step is kept back, so that a checkpoint of it is reported with its metrics."""
        if self._mean_over_workers(time.monotonic() - self._reported_at) >= _REPORT_EVERY_S:
            self.report()
        self._points.append(point)

    def report(self, checkpoint: ray.train.Checkpoint | None = None) -> None:
        """The newest step's metrics, and under `points` those of every step since the last report."""
        if self._points:
            ray.train.report(self._points[-1] | {_POINTS: self._points}, checkpoint)
        self._points, self._reported_at = [], time.monotonic()


class Relay(ray.train.UserCallback):
    """Ray Train calls it in its controller, and tells the driver nothing until training has ended."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self._queue.put(metrics[0][_POINTS])

    def received(self) -> list[Point]:
        """In the driver: what has been reported since the last call."""
        return [point for points in self._queue.get_nowait_batch(self._queue.size()) for point in points]


@contextmanager
def relay() -> Iterator[Relay]:
    """Its queue is on the driver's node, as the controller is, so that it outlives any other."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    try:
        yield Relay(queue)
    finally:
        queue.shutdown(force=True)
