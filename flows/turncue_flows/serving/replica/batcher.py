"""Advances every call that has audio waiting in one batched step for each model, off the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from turncue.core.clock import STEP_S
from turncue_flows.serving.replica import protocol
from turncue_flows.serving.replica.call import Call, ModelRun
from turncue_flows.serving.replica.metrics import Metrics
from turncue_flows.serving.replica.models import Model

_TICK_S = 0.01  # live streams gather for this long, since a step has a fixed cost for them to share


class Batcher:
    def __init__(self, metrics: Metrics, on_failure: Callable[[ModelRun], None]) -> None:
        self._metrics, self._on_failure = metrics, on_failure
        self._woken: set[Call] = set()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="inference")
        self._ticking: asyncio.Task[None] | None = None

    def wake(self, call: Call) -> None:
        self._woken.add(call)
        if self._ticking is None or self._ticking.done():
            self._ticking = asyncio.create_task(self._tick())

    async def _tick(self) -> None:
        """A call takes one step in each, so that a backlog does not hold up live calls."""
        while self._woken:
            calls, self._woken, started = self._woken, set(), time.perf_counter()
            batches: dict[Model, list[ModelRun]] = {}
            for call in calls:
                for run in self._prepare(call):
                    batches.setdefault(run.model, []).append(run)
            for model, runs in batches.items():
                await self._step(model, runs)
            self._woken |= (behind := {call for call in calls if call.is_busy})
            await asyncio.sleep(0 if behind else started + _TICK_S - time.perf_counter())

    def _prepare(self, call: Call) -> list[ModelRun]:
        """An error here would end the tick, and with it every other call's progress."""
        try:
            return call.prepare()
        except Exception:
            logging.getLogger("ray.serve").exception("a call failed")
            call.end(protocol.SERVER_FAULT, "the server failed on this stream; connect again")
            return []

    async def _step(self, model: Model, runs: list[ModelRun]) -> None:
        streams, started = [run.stream for run in runs], time.perf_counter()
        try:
            outputs = await asyncio.wrap_future(self._thread.submit(model.detector.advance, streams, 1))
        except Exception:
            logging.getLogger("ray.serve").exception("%s failed", model.name)
            for run in runs:
                self._on_failure(run)
            return
        seconds = time.perf_counter() - started
        self._metrics.step.labels(model.name).observe(seconds)
        self._metrics.audio.labels(model.name).inc(len(runs) * STEP_S)
        for run, output in zip(runs, outputs, strict=True):
            run.proxy_metrics.stepped(seconds)
            run.call.deliver(run, output, steps=1)
