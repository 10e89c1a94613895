"""A replica's exchange with the coordinator: its reports and status go up, and the plan comes back."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress

from turncue_flows.serving.control.plan import CallReport, Plan, ReplicaStatus
from turncue_flows.serving.replica import metrics
from turncue_flows.serving.replica.models import Ask, Models

_EXCHANGE_S, _ANSWER_WITHIN_S = 1, 5


class Heartbeat:
    def __init__(
        self,
        ask: Ask,
        models: Models,
        measured: metrics.Metrics,
        *,
        stop: Callable[[], Coroutine[None, None, None]],
        is_out_of_time: Callable[[], bool],
    ) -> None:
        self._ask, self._models, self._metrics = ask, models, measured
        self._replica = uuid.uuid4().hex[:8]
        self._stop, self._is_out_of_time = stop, is_out_of_time
        self._stopping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Returns once the model is loaded and has taken a step, which is when Ray sends it calls."""
        await self._models.start(await self._exchange([]))
        self._beating = asyncio.create_task(self._beat())

    async def render_metrics(self) -> bytes:
        others = {}
        with suppress(Exception):
            others = await asyncio.wait_for(self._ask("metrics"), _ANSWER_WITHIN_S)
        return metrics.render(others | {self._replica: self._metrics.collect()})

    async def _beat(self) -> None:
        """Without the coordinator, a replica serves what it has."""
        was_in_touch, is_told_to_stop = True, False
        while True:
            if not self._stopping and (is_told_to_stop or self._is_out_of_time()):
                self._stopping = asyncio.create_task(self._stop())
                await asyncio.wait([self._stopping], timeout=_EXCHANGE_S)
            else:
                await asyncio.sleep(_EXCHANGE_S)
            # Sent once only: a report that is lost costs a little time, and one counted twice would be false.
            reports = self._models.take_reports()
            try:
                self._models.follow(plan := await asyncio.wait_for(self._exchange(reports), _ANSWER_WITHIN_S))
                was_in_touch, is_told_to_stop = True, plan.stop
            except Exception as error:
                if was_in_touch:
                    logging.getLogger("ray.serve").warning("the coordinator does not answer: %r", error)
                was_in_touch = False
                for report in reports:
                    if report.failed:
                        self._models.report(report)

    async def _exchange(self, reports: list[CallReport]) -> Plan:
        has_stopped = self._stopping is not None and self._stopping.done()
        status = ReplicaStatus(self._metrics.collect(), in_sync=self._models.in_sync, has_stopped=has_stopped)
        return await self._ask("exchange", self._replica, reports, status)
