"""What live calls have shown so far, as sums that any number of servers can add to."""

from collections.abc import Iterable, Mapping
from operator import add
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

Role = Literal["champion", "challenger"]

_MOST_CASES = 30  # a longer call is scaled down to this, so that no one caller decides a rollout


class Pair(NamedTuple):
    """One metric on one call that both models heard: its cases, and each model's total over them."""

    cases: float
    champion: float
    challenger: float


class PairedSums(NamedTuple):
    """Over calls: of a pair's n, x and y, and of their products. A caller's pauses are alike, so the unit is a call."""

    calls: float = 0
    n: float = 0
    x: float = 0
    y: float = 0
    nn: float = 0
    xx: float = 0
    yy: float = 0
    nx: float = 0
    ny: float = 0
    xy: float = 0

    @classmethod
    def of(cls, pair: Pair) -> "PairedSums":
        n, x, y = (value * min(1, _MOST_CASES / pair.cases) for value in pair)
        return cls(1, n, x, y, n * n, x * x, y * y, n * x, n * y, x * y)

    def squared_residuals(self, factor: float) -> float:
        """Of y - factor * x, around its mean for a case."""
        mean = (self.y - factor * self.x) / self.n
        squares = self.yy - 2 * factor * self.xy + factor**2 * self.xx
        return max(0, squares - 2 * mean * (self.ny - factor * self.nx) + mean**2 * self.nn)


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
    paired: dict[str, PairedSums] = Field(default_factory=dict, description="From the shadow, by metric.")

    def add_pairs(self, pairs: Mapping[str, Pair]) -> None:
        self._add_paired({name: PairedSums.of(pair) for name, pair in pairs.items()})

    def _add_paired(self, more: Mapping[str, PairedSums]) -> None:
        for name, sums in more.items():
            self.paired[name] = PairedSums(*map(add, self.paired.get(name, PairedSums()), sums))

    @classmethod
    def total(cls, parts: Iterable["StepStatistics"]) -> "StepStatistics":
        whole = cls()
        for part in parts:
            whole.champion.add(part.champion)
            whole.challenger.add(part.challenger)
            whole._add_paired(part.paired)
        return whole
