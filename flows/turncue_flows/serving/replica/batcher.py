"""Advances every call that has audio waiting in one batched step for each model."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from turncue import Event, Frame, Stream
from turncue.core.clock import STEP_S
from turncue_flows.serving.replica import protocol
from turncue_flows.serving.replica.admission import Admission
from turncue_flows.serving.replica.call import Call, ModelRun
from turncue_flows.serving.replica.metrics import Metrics
from turncue_flows.serving.replica.models import Model

# Live streams gather for a tick, since a step has a fixed cost for them to share. A few gain nothing by waiting.
_TICK_S_PER_STREAM, _LONGEST_TICK_S = 0.0004, 0.02
_LEAST_CPU_SHARE = 0.25  # under that, a step was waiting for something else


class Batcher:
    def __init__(self, metrics: Metrics, admission: Admission, on_failure: Callable[[ModelRun], None]) -> None:
        self._metrics, self._admission, self._on_failure = metrics, admission, on_failure
        self._woken: set[Call] = set()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="inference")
        self._ticking: asyncio.Task[None] | None = None

    def wake(self, call: Call) -> None:
        self._woken.add(call)
        if self._ticking is None or self._ticking.done():
            self._ticking = asyncio.create_task(self._tick())

    async def _tick(self) -> None:
        """Backlogs get the time that is left of each, so that they do not hold up live calls."""
        due = time.perf_counter()
        while self._woken:
            calls, self._woken = self._woken, set()
            started, cpu_s = time.perf_counter(), time.process_time()
            next_due = started + min(_TICK_S_PER_STREAM * self._admission.open_streams, _LONGEST_TICK_S)
            behind = await self._step_all(calls)
            stepped = time.perf_counter()
            cpu_share = min(1, (time.process_time() - cpu_s) / (stepped - started))
            while behind and time.perf_counter() < next_due:
                await asyncio.sleep(0)
                behind = await self._step_all(behind)
            self._woken |= behind
            finished = time.perf_counter()
            sockets_s = await _serve_sockets(max(0, next_due - finished), cpu_share)
            # A replica that shares its core also stalls for longer, so its waits for the CPU count a second time.
            starved_s = (stepped - started) * (1 - cpu_share) if cpu_share >= _LEAST_CPU_SHARE else 0
            # A recording that is sent faster than real time fills any tick, and is no reason to refuse a call.
            self._admission.measured(max(0, (stepped if behind else finished) - due) + sockets_s + starved_s)
            due = max(next_due, finished)

    async def _step_all(self, calls: set[Call]) -> set[Call]:
        """One step for each. Returns those that have more."""
        batches: dict[Model, list[ModelRun]] = {}
        for call in calls:
            for run in self._prepare(call):
                batches.setdefault(run.model, []).append(run)
        for model, runs in batches.items():
            await self._step(model, runs)
        behind = {call for call in calls if call.is_busy}
        for call in behind:
            self._prepare(call)  # often all that is left is a mark, or a part of the next step
        return {call for call in behind if call.is_busy}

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
            outputs = await self._advance(model, streams)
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

    async def _advance(self, model: Model, streams: list[Stream]) -> list[list[Event | Frame]]:
        """A thread would take turns at the GIL with every socket's read, and hold fewer streams even on two cores."""
        if model.is_quick:
            return model.detector.advance(streams, 1)
        return await asyncio.wrap_future(self._thread.submit(model.detector.advance, streams, 1))


async def _serve_sockets(seconds: float, cpu_share: float) -> float:
    """Leaves the event loop to them for that long, and returns how much of it they need with that share of a CPU."""
    before = time.thread_time()
    await asyncio.sleep(seconds)
    return min((time.thread_time() - before) / max(cpu_share, _LEAST_CPU_SHARE), seconds)
