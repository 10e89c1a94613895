"""What the coordinator and the replicas tell each other."""

from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client import Metric

from turncue.canary.statistics import Pair, Role


class Trial(NamedTuple):
    """One step of a rollout. Step 0 is the shadow."""

    rollout: str
    step: int
    challenger: str
    share: float


class Plan(NamedTuple):
    champion: str
    trial: Trial | None = None
    stop: bool = False  # the server is stopping, so replicas end their calls

    @property
    def models(self) -> list[str]:
        return [self.champion, *([self.trial.challenger] if self.trial else [])]


class ReplicaStatus(NamedTuple):
    metrics: list[Metric]
    in_sync: bool  # it holds every model of the last plan
    has_stopped: bool  # its calls are closed and stored


class CallReport(NamedTuple):
    """Of one model on one call."""

    trial: Trial | None
    role: Role
    proxy_metrics: dict[str, float]
    failed: bool
    pairs: Mapping[str, Pair] = {}  # from a shadow
    turns: int = 0  # this and the next are from the model that answered
    seconds: float = 0
