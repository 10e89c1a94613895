"""The rollout that is under way, and what its statistics call for."""

import time
import uuid
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from turncue.canary.config import CanaryConfig
from turncue.canary.sequential_test import Decision, decide
from turncue.canary.statistics import StepStatistics
from turncue.core.config import Config

FORMAT_VERSION = 1
PROMOTED, ROLLED_BACK = "promoted", "rolled_back"


class RolloutSpec(Config):
    format_version: int = FORMAT_VERSION
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:8])
    champion: str
    challenger: str
    started: float = Field(default_factory=time.time)
    config: CanaryConfig


@dataclass(frozen=True)
class Rollout:
    spec: RolloutSpec
    step_started: float
    statistics: list[StepStatistics]  # by step, up to the current one

    @property
    def step(self) -> int:
        return len(self.statistics) - 1

    @property
    def share(self) -> float:
        return self.spec.config.shares[self.step]

    @property
    def stage(self) -> str:
        return f"{'answering' if self.step else 'shadowing'} {100 * self.share:g} % of calls"

    def decision(self) -> Decision:
        config, found = self.spec.config, decide(self.statistics, self.spec.config)
        if found.action in ("advance", "promote") and time.time() - self.step_started < 60 * config.step_minutes:
            return found._replace(action="wait", reason=f"a step lasts at least {config.step_minutes:g} minutes")
        if found.action == "wait" and time.time() - self.spec.started > 3600 * config.max_hours:
            reason = f"unproven after {config.max_hours:g} hours: {found.reason}"
            return found._replace(action="roll_back", reason=reason)
        return found

    def summary(self) -> dict[str, Any]:
        whole, findings = StepStatistics.total(self.statistics), decide(self.statistics, self.spec.config).findings
        return {
            "champion": self.spec.champion,
            "challenger": self.spec.challenger,
            "stage": self.stage,
            "calls": {"champion": whole.champion.calls, "challenger": whole.challenger.calls},
            "signs": {metric: finding._asdict() for metric, finding in findings.items()},
        }
