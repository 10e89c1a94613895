"""Advances every stream that has audio waiting in one batched step, off the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor

from turncue import Detector, Event, Frame, Stream

_TICK_S = 0.01  # live streams gather for this long, since a step has a fixed cost for them to share

Outputs = list[Event | Frame]


class Batcher:
    def __init__(self, detector: Detector, observe: Callable[[int, float], None]) -> None:
        self._detector, self._observe = detector, observe
        self._waiting: dict[Stream, asyncio.Future[Outputs]] = {}
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="inference")
        self._ticking: asyncio.Task[None] | None = None

    async def drain(self, stream: Stream) -> AsyncIterator[Event | Frame]:
        """Runs all that `stream` has been fed, a step per tick, so that a backlog does not hold up live calls."""
        while stream.waiting_steps:
            result = self._waiting[stream] = asyncio.get_running_loop().create_future()
            if self._ticking is None or self._ticking.done():
                self._ticking = asyncio.create_task(self._tick())
            try:
                outputs = await asyncio.shield(result)
            except asyncio.CancelledError:
                # The caller closes the stream next, which must not happen under the inference thread.
                await asyncio.wait([result])
                raise
            for output in outputs:
                yield output

    async def _tick(self) -> None:
        while self._waiting:
            batch, self._waiting, started = self._waiting, {}, time.perf_counter()
            try:
                outputs = await asyncio.wrap_future(self._thread.submit(self._detector.advance, list(batch), 1))
            except Exception as error:
                for result in batch.values():
                    result.set_exception(error)
                continue
            self._observe(len(batch), time.perf_counter() - started)
            for result, output in zip(batch.values(), outputs, strict=True):
                result.set_result(output)
            await asyncio.sleep(0)  # lets streams with a backlog join the next batch
            if not any(stream.waiting_steps for stream in batch):
                await asyncio.sleep(started + _TICK_S - time.perf_counter())
