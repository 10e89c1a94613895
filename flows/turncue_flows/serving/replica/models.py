"""A replica's models: which it holds, and which of them hears each new call."""

import asyncio
import logging
import random
import tempfile
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from turncue import Detector, bundle
from turncue.canary.statistics import Role
from turncue.core.clock import STEP_SAMPLES
from turncue.core.errors import ModelFailure
from turncue.streaming.engine import OnnxEngine
from turncue_flows.serving.control.plan import CallReport, Plan, Trial
from turncue_flows.serving.replica.metrics import Metrics
from turncue_flows.serving.replica.slots import untouched_zeros
from turncue_flows.serving.settings import ServerSettings

if TYPE_CHECKING:
    from turncue.turnfsm.torch_engine import TorchEngine

log = logging.getLogger("ray.serve")
_FIRST_RETRY_S, _LONGEST_RETRY_S = 1, 60
_CHALLENGER_LOAD_TRIES = 3
_PLAN_LASTS_S = 30
_MAX_UNSENT_REPORTS = 100_000
_SLOTS_FOR_UPLOADS = 256  # each may borrow a batch of them
_MOST_RESERVED_SLOTS = 4096

Ask = Callable[..., Awaitable[Any]]  # calls the coordinator's method of that name


@dataclass(eq=False)
class Model:
    """It lives as long as any call that uses it."""

    name: str
    detector: Detector
    files: tempfile.TemporaryDirectory[str]

    @cached_property
    def digest(self) -> str:
        """Unlike its name, this also tells other thresholds apart."""
        return bundle.digest(Path(self.files.name, bundle.MANIFEST))

    @property
    def is_quick(self) -> bool:
        """Whether its steps are short enough for the event loop."""
        return isinstance(self.detector.engine, OnnxEngine)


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


@dataclass
class _Retry:
    at: float = 0
    delay_s: float = _FIRST_RETRY_S
    model_failures: int = 0  # unlike errors in fetching it, these count against a challenger


class Models:
    champion: Model  # the plan's, or the one before it until that has loaded

    def __init__(self, ask: Ask, settings: ServerSettings, metrics: Metrics) -> None:
        self._ask, self._device, self._metrics = ask, settings.device, metrics
        self._slots = min(settings.max_streams + _SLOTS_FOR_UPLOADS, _MOST_RESERVED_SLOTS)
        self._loaded: dict[str, Model] = {}
        self._retries: dict[str, _Retry] = {}
        self._loading: asyncio.Task[None] | None = None
        self._failed_rollouts: set[str] = set()  # whose challenger failed here
        self._reports: deque[CallReport] = deque(maxlen=_MAX_UNSENT_REPORTS)
        self._plan, self._planned_at = Plan(""), 0.0

    @property
    def in_sync(self) -> bool:
        """One that is still starting serves nothing wrongly."""
        return not (self._loaded and self._missing())

    async def start(self, plan: Plan) -> None:
        self.champion = self._loaded[plan.champion] = await self._load(plan.champion)
        self.follow(plan)

    def follow(self, plan: Plan) -> None:
        """What it lacks is loaded in the background, so that a slow load holds up no rollback."""
        self._plan, self._planned_at = plan, time.monotonic()
        self._switch()
        if self._missing() and (self._loading is None or self._loading.done()):
            self._loading = asyncio.create_task(self._load_missing())

    def route(self, may_shadow: bool) -> Routing:
        trial, champion = self._plan.trial, self.champion
        is_current = self.in_sync and time.monotonic() - self._planned_at < _PLAN_LASTS_S
        if not trial or not is_current or trial.rollout in self._failed_rollouts:
            return Routing(None, [(champion, "champion")])
        models: list[tuple[Model, Role]] = [(champion, "champion"), (self._loaded[trial.challenger], "challenger")]
        if random.random() >= trial.share or not (trial.step or may_shadow):
            return Routing(trial, models[:1])
        return Routing(trial, models[1:], standby=champion) if trial.step else Routing(trial, models)

    def report(self, report: CallReport) -> None:
        self._reports.append(report)
        if report.trial and report.failed and report.role == "challenger":
            self._failed_rollouts.add(report.trial.rollout)

    def take_reports(self) -> list[CallReport]:
        reports = list(self._reports)
        self._reports.clear()
        return reports

    def _missing(self) -> list[str]:
        return [name for name in self._plan.models if name not in self._loaded]

    def _switch(self) -> None:
        self.champion = self._loaded.get(self._plan.champion, self.champion)
        needed = {self.champion.name, *self._plan.models}
        self._loaded = {name: model for name, model in self._loaded.items() if name in needed}
        self._retries = {name: retry for name, retry in self._retries.items() if name in self._missing()}

    async def _load_missing(self) -> None:
        for name in self._missing():
            retry = self._retries.setdefault(name, _Retry())
            if time.monotonic() < retry.at:
                continue
            try:
                model = await self._load(name)
            except Exception as error:
                log.warning("will try %s again in %g s: %r", name, retry.delay_s, error)
                retry.at, retry.delay_s = time.monotonic() + retry.delay_s, min(2 * retry.delay_s, _LONGEST_RETRY_S)
                if isinstance(error, ModelFailure):
                    retry.model_failures += 1
                trial = self._plan.trial
                if trial and trial.challenger == name and retry.model_failures >= _CHALLENGER_LOAD_TRIES:
                    self.report(CallReport(trial, "challenger", {}, failed=True))
            else:
                self._loaded[name] = model
                self._switch()

    async def _load(self, name: str) -> Model:
        files = await fetch_bundle(self._ask, name)
        self._metrics.add_model(name)
        try:
            return Model(name, await asyncio.to_thread(self._load_and_warm_up, files.name), files)
        except Exception as error:
            self._metrics.model_failures.labels(name).inc()
            raise ModelFailure(f"{name} does not run: {error}") from error

    def _load_and_warm_up(self, folder: str) -> Detector:
        detector = Detector.load(folder, device=self._device)
        if isinstance(engine := detector.engine, OnnxEngine):
            engine.slots.reserve(self._slots, untouched_zeros)
        else:
            cast("TorchEngine", engine).expect(self._slots)
        with detector.stream() as stream:
            stream.push(np.zeros(STEP_SAMPLES, np.float32))
        return detector
