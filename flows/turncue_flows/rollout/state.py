"""The rollout that is under way, and what its statistics call for."""

import time
import uuid
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import Field

from turncue.canary.config import CanaryConfig
from turncue.canary.sequential_test import Decision, decide, decide_unpaired
from turncue.canary.statistics import StepStatistics
from turncue.core.config import Config

FORMAT_VERSION = 2
PROMOTED, ROLLED_BACK = "promoted", "rolled_back"


class RolloutSpec(Config):
    format_version: int = FORMAT_VERSION
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:8])
    champion: str
    challenger: str
    started: float = Field(default_factory=time.time)
    config: CanaryConfig

    @property
    def is_paired(self) -> bool:
        """A rollout of format 1 ends under the rules with which it began."""
        return self.format_version > 1


class Hold(NamedTuple):
    since: float | None = None
    earlier_s: float = 0  # spent in holds that are over

    @property
    def seconds(self) -> float:
        return self.earlier_s + (time.time() - self.since if self.since else 0)


def stage_of(step: int, share: float) -> str:
    return f"{'answering' if step else 'shadowing'} {100 * share:g} % of calls"


@dataclass(frozen=True)
class Rollout:
    spec: RolloutSpec
    step_started: float
    statistics: list[StepStatistics]  # by step, up to the current one
    hold: Hold

    @property
    def step(self) -> int:
        return len(self.statistics) - 1

    @property
    def share(self) -> float:
        return self.spec.config.shares[self.step]

    @property
    def stage(self) -> str:
        return stage_of(self.step, self.share)

    @property
    def is_held(self) -> bool:
        return self.hold.since is not None

    @property
    def hours(self) -> float:
        """That count towards `max_hours`."""
        return (time.time() - self.spec.started - self.hold.seconds) / 3600

    def decision(self) -> Decision:
        config = self.spec.config
        found = (decide if self.spec.is_paired else decide_unpaired)(self.statistics, config)
        if found.action != "roll_back" and self.is_held:
            return found._replace(action="wait", reason="it is held until turncue resume")
        if found.action in ("advance", "promote") and time.time() - self.step_started < 60 * config.step_minutes:
            return found._replace(action="wait", reason=f"a step lasts at least {config.step_minutes:g} minutes")
        if found.action == "wait" and self.hours > config.max_hours:
            reason = f"unproven after {config.max_hours:g} hours: {found.reason}"
            return found._replace(action="roll_back", reason=reason)
        return found

    def summary(self) -> dict[str, Any]:
        whole, found = StepStatistics.total(self.statistics), self.decision()
        live = StepStatistics.total(self.statistics[1:])
        return {
            "champion": self.spec.champion,
            "challenger": self.spec.challenger,
            "stage": self.stage,
            "held": self.is_held,
            "paired": self.spec.is_paired,
            "calls": {"champion": whole.champion.calls, "challenger": whole.challenger.calls},
            "shadowed_calls": self.statistics[0].challenger.calls,
            "live_calls": {"champion": live.champion.calls, "challenger": live.challenger.calls},
            "signs": {metric: finding._asdict() for metric, finding in found.findings.items()},
            "guards": {metric: finding._asdict() for metric, finding in found.guards.items()},
        }
