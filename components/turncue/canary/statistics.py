"""What live calls have shown so far, as sums that any number of servers can add to."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import BaseModel, Field

Role = Literal["champion", "challenger"]


class Tally(BaseModel):
    calls: int = 0
    failures: int = 0
    sums: dict[str, tuple[float, float, float]] = Field(default_factory=dict, description="Of 1, x and x², by metric.")

    def add_call(self, metrics: Mapping[str, float], failed: bool = False) -> None:
        sums = {name: (1, value, value * value) for name, value in metrics.items()}
        self.add(Tally(calls=bool(metrics), failures=failed, sums=sums))

    def add(self, other: "Tally") -> None:
        self.calls, self.failures = self.calls + other.calls, self.failures + other.failures
        for name, (count, total, squares) in other.sums.items():
            known = self.sums.get(name, (0, 0, 0))
            self.sums[name] = (known[0] + count, known[1] + total, known[2] + squares)


class StepStatistics(BaseModel):
    """The calls that began during one step of a rollout."""

    champion: Tally = Field(default_factory=Tally)
    challenger: Tally = Field(default_factory=Tally)

    @classmethod
    def total(cls, parts: Iterable["StepStatistics"]) -> "StepStatistics":
        whole = cls()
        for part in parts:
            whole.champion.add(part.champion)
            whole.challenger.add(part.challenger)
        return whole
