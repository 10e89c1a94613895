"""Keeps a server's plan in step with the registry, and carries its rollout forward."""

import logging
import os
import shutil
import tempfile
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric

from turncue import TurncueError, bundle
from turncue.canary.statistics import StepStatistics
from turncue_flows import registry
from turncue_flows.rollout import controller, state
from turncue_flows.rollout.store import Store
from turncue_flows.rollout.traffic import CallCounts
from turncue_flows.serving.control import changes
from turncue_flows.serving.control.plan import CallReport, Plan, Trial
from turncue_flows.storage.workdir import Workdir

log = logging.getLogger("ray.serve")
NAME_VARIABLE = "TURNCUE_SERVER_NAME"  # under which the server announces itself in the registry
_ANNOUNCE_EVERY_S, _REFETCH_DAMAGED_S = 20, 60
_CHANGES_KEPT = 100


class _Damaged(TurncueError):
    """Unlike a store that is down, this does not mend itself."""


class Follower:
    """Only an alias is followed, and only the champion has canaries. Any other model is read once."""

    def __init__(self, ref: str) -> None:
        self._ref, self._reporter = ref, uuid.uuid4().hex[:8]
        self._server = os.environ.get(NAME_VARIABLE, self._reporter)
        self._scratch = tempfile.TemporaryDirectory(prefix="turncue-")
        self._statistics: defaultdict[tuple[str, int], StepStatistics] = defaultdict(StepStatistics)
        self._lock, self._calls, self._reported_calls = threading.Lock(), CallCounts(), CallCounts()
        self._rollout: state.Rollout | None = None
        self.changes: deque[str] = deque(maxlen=_CHANGES_KEPT)
        self._announced, self._healthy, self._damaged = 0.0, True, dict[str, tuple[float, str]]()
        self.folders: dict[str, Path] = {}
        if not ref.startswith("models:"):
            folder = bundle.resolve(ref)
            self.plan = Plan(bundle.read_manifest(folder).name)
            self.folders[self.plan.champion] = folder
            return
        self._store = Store(registry.connect(Workdir.choose()))
        self.plan = Plan(self._current())
        log.info("%s takes new calls", self.plan.champion)
        self.poll()

    @property
    def _has_canaries(self) -> bool:
        return self._ref.rstrip("/") == f"models:/{registry.MODEL_NAME}@{registry.CHAMPION}"

    def add(self, reports: Iterable[CallReport]) -> None:
        with self._lock:
            for report in reports:
                if report.seconds:
                    self._calls.add_call(report.turns, report.seconds)
                if trial := report.trial:
                    statistics = self._statistics[trial.rollout, trial.step]
                    getattr(statistics, report.role).add_call(report.proxy_metrics, report.failed)
                    statistics.add_pairs(report.pairs)

    def poll(self) -> None:
        """While the registry is away nobody could stop a challenger, so the champion takes every new call."""
        if not (self._ref.startswith("models:") and "@" in self._ref):
            return
        try:
            trial = self._trial() if self._has_canaries else None
            self._change_to(Plan(self._current(), trial), self._outcome_of)
            self._healthy = True
        except Exception as error:
            if self._healthy:
                log.warning("serving goes on with %s: %s", self.plan.champion, error)
            self._change_to(Plan(self.plan.champion), lambda _: "the server cannot follow the registry")
            self._healthy = False
        for name in self.folders.keys() - set(self.plan.models) if self._healthy else ():
            shutil.rmtree(self.folders.pop(name).parent)

    def stop(self) -> None:
        if self._has_canaries:
            with suppress(Exception):
                self._store.remove_server(self._server)

    def metrics(self, *, replicas_in_sync: bool = True) -> list[Metric]:
        plan = self.plan
        shares = GaugeMetricFamily("turncue_model_share", "Of new calls.", labels=["model", "role"])
        shares.add_metric([plan.champion, "champion"], 1 - plan.trial.share if plan.trial and plan.trial.step else 1)
        if plan.trial:
            shares.add_metric([plan.trial.challenger, "challenger" if plan.trial.step else "shadow"], plan.trial.share)
        in_sync = self._healthy and replicas_in_sync
        return [
            shares,
            GaugeMetricFamily("turncue_in_sync", "Whether all replicas serve what the registry says.", in_sync),
            *_rollout_metrics(self._rollout if plan.trial else None),
        ]

    def _change_to(self, plan: Plan, why: Callable[[str], str]) -> None:
        old, self.plan = self.plan, plan
        for line in changes.describe(old, plan, why):
            log.info(line)
            self.changes.append(f"{datetime.now().astimezone().isoformat(timespec='seconds')} {line}")

    def _outcome_of(self, uri: str) -> str:
        """A change is logged even if the registry cannot say why."""
        with suppress(Exception):
            entry = self._store.version(uri)
            if self._has_canaries and (withdrawn := self._store.just_withdrawn(entry.version)):
                entry = self._store.version(withdrawn)
            return entry.tags["outcome"]
        return "the alias was moved"

    def _current(self) -> str:
        return self._fetch(self._store.version(self._ref).uri)

    def _trial(self) -> Trial | None:
        if time.time() - self._announced > _ANNOUNCE_EVERY_S:
            self._store.announce_server(self._server, self.plan.champion.rsplit("/", 1)[1])
            self._report_traffic()
            self._announced = time.time()
        rollout = self._store.rollout()
        with self._lock:
            for key in [key for key in self._statistics if not rollout or key[0] != rollout.spec.id]:
                del self._statistics[key]
            seen = {key: statistics.model_copy(deep=True) for key, statistics in self._statistics.items()}
        for (rollout_id, step), statistics in seen.items():
            self._store.report(rollout_id, step, self._reporter, statistics)
        if not rollout or not (rollout := controller.reconcile(self._store)):
            return None
        try:
            challenger = self._fetch(registry.uri_of(rollout.spec.challenger))
        except _Damaged as error:
            controller.conclude(self._store, rollout, state.ROLLED_BACK, str(error))
            return None
        self._rollout = rollout
        return Trial(rollout.spec.id, rollout.step, challenger, rollout.share)

    def _report_traffic(self) -> None:
        with self._lock:
            calls = self._calls.model_copy(deep=True)
        if calls.hours != self._reported_calls.hours:
            self._store.report_traffic(self._reporter, calls)
            self._reported_calls = calls

    def _fetch(self, uri: str) -> str:
        found_at, damage = self._damaged.get(uri, (0, ""))
        if time.time() - found_at < _REFETCH_DAMAGED_S:
            raise _Damaged(damage)
        if uri not in self.folders:
            with tempfile.TemporaryDirectory(dir=self._scratch.name) as incoming:
                folder = registry.download(uri, Path(incoming))
                try:
                    bundle.read_manifest(folder)
                except TurncueError as error:
                    self._damaged[uri] = (time.time(), damage := str(error).replace(str(folder), uri))
                    raise _Damaged(damage) from None
                self.folders[uri] = folder.rename(Path(tempfile.mkdtemp(dir=self._scratch.name), "bundle"))
        return uri


def _rollout_metrics(rollout: state.Rollout | None) -> list[Metric]:
    about = "The end of a proxy metric's interval, as a share of its margin. Under 1 it is proven."
    bounds = GaugeMetricFamily("turncue_rollout_margin_ratio", about, labels=["metric"])
    for name, finding in rollout.decision().findings.items() if rollout else ():
        if finding.margin:
            bounds.add_metric([name], finding.high / finding.margin)
    is_held = bool(rollout and rollout.is_held)
    return [bounds, GaugeMetricFamily("turncue_rollout_held", "Whether a rollout waits for turncue resume.", is_held)]
