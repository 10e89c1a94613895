"""A replica's models: which it holds, and which of them hears each new call."""

import asyncio
import logging
import random
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from turncue import Detector, TurncueError
from turncue.canary.evidence import Role
from turncue.clock import STEP_SAMPLES
from turncue.errors import ModelFailure
from turncue_flows.serving import metrics
from turncue_flows.serving.plan import CallReport, Plan, Trial
from turncue_flows.serving.settings import ServerSettings

log = logging.getLogger("ray.serve")
_EXCHANGE_S, _ANSWER_WITHIN_S = 1, 5
_PLAN_LASTS_S = 30
_MAX_UNSENT_REPORTS = 100_000

Ask = Callable[..., Awaitable[Any]]  # calls the coordinator's method of that name


@dataclass(eq=False)
class Model:
    """It lives as long as any call that uses it."""

    name: str
    detector: Detector
    files: tempfile.TemporaryDirectory[str]


class Routing(NamedTuple):
    trial: Trial | None
    models: list[tuple[Model, Role]]  # the first answers, and a second is its shadow
    standby: Model | None = None  # takes the call over if the first fails


async def fetch_bundle(ask: Ask, name: str) -> tempfile.TemporaryDirectory[str]:
    """A copy of the coordinator's bundle of that name."""
    files = tempfile.TemporaryDirectory(prefix="turncue-")
    for file_name in await ask("files", name):
        with Path(files.name, file_name).open("wb") as file:
            while piece := await ask("piece", name, file_name, file.tell()):
                await asyncio.to_thread(file.write, piece)
    return files


class Models:
    def __init__(self, ask: Ask, settings: ServerSettings, measured: metrics.Metrics) -> None:
        self._ask, self._device, self._metrics = ask, settings.device, measured
        self._replica = uuid.uuid4().hex[:8]
        self._loaded: dict[str, Model] = {}
        self._broken: set[str] = set()  # models that would not load, and rollouts whose challenger failed here
        self._reports: deque[CallReport] = deque(maxlen=_MAX_UNSENT_REPORTS)
        self._plan, self._planned_at = Plan(""), 0.0

    @property
    def champion(self) -> Model:
        return self._loaded[self._plan.champion]

    async def start(self) -> None:
        """Returns once the model is loaded and has taken a step, which is when Ray sends it calls."""
        await self._adopt(await self._ask("exchange", self._replica, [], []))
        self._following = asyncio.create_task(self._follow())

    def route(self) -> Routing:
        trial, champion = self._plan.trial, self.champion
        if not trial or trial.rollout in self._broken or time.monotonic() - self._planned_at > _PLAN_LASTS_S:
            return Routing(None, [(champion, "champion")])
        models: list[tuple[Model, Role]] = [(champion, "champion"), (self._loaded[trial.challenger], "challenger")]
        if random.random() >= trial.share:
            return Routing(trial, models[:1])
        return Routing(trial, models[1:], standby=champion) if trial.step else Routing(trial, models)

    def report(self, report: CallReport) -> None:
        self._reports.append(report)
        if report.failed and report.role == "challenger":
            self._broken.add(report.trial.rollout)

    async def render_metrics(self) -> bytes:
        others = {}
        with suppress(Exception):
            others = await asyncio.wait_for(self._ask("metrics"), _ANSWER_WITHIN_S)
        return metrics.render(others | {self._replica: self._metrics.collect()})

    async def _follow(self) -> None:
        """Without the coordinator, a replica serves what it has."""
        was_in_touch = True
        while True:
            await asyncio.sleep(_EXCHANGE_S)
            # Sent once only: a report that is lost costs a little time, and one counted twice would be false.
            reports, self._reports = list(self._reports), deque(maxlen=_MAX_UNSENT_REPORTS)
            try:
                asked = self._ask("exchange", self._replica, reports, self._metrics.collect())
                await self._adopt(await asyncio.wait_for(asked, _ANSWER_WITHIN_S))
                was_in_touch = True
            except Exception as error:
                if was_in_touch:
                    log.warning("serving goes on with %s: %r", self._plan.champion, error)
                was_in_touch = False
                self._reports.extend(report for report in reports if report.failed)

    async def _adopt(self, plan: Plan) -> None:
        if plan.champion in self._broken:
            raise TurncueError(f"{plan.champion} does not run")
        loaded = {plan.champion: await self._model(plan.champion)}
        if (trial := plan.trial) and trial.rollout not in self._broken:
            try:
                loaded[trial.challenger] = await self._model(trial.challenger)
            except ModelFailure:
                self.report(CallReport(trial, "challenger", {}, failed=True))
        self._loaded, self._plan, self._planned_at = loaded, plan, time.monotonic()

    async def _model(self, name: str) -> Model:
        if name in self._loaded:
            return self._loaded[name]
        files = await fetch_bundle(self._ask, name)
        self._metrics.add_model(name)
        try:
            return Model(name, await asyncio.to_thread(self._load_and_warm_up, files.name), files)
        except Exception as error:
            self._broken.add(name)
            self._metrics.model_failures.labels(name).inc()
            raise ModelFailure(f"{name} does not run: {error}") from error

    def _load_and_warm_up(self, folder: str) -> Detector:
        detector = Detector.load(folder, device=self._device)
        with detector.stream() as stream:
            stream.push(np.zeros(STEP_SAMPLES, np.float32))
        return detector
