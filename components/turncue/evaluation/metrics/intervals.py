"""95 % intervals by the bootstrap, which stay honest when nothing or everything happened.

A figure is an array: its value on the data, and then on each resample. All systems meet the same resamples, so the
difference of two such arrays has a paired interval.
"""

from collections.abc import Mapping
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from turncue.evaluation.metrics.wording import MIN_TIMED_CASES, is_time
from turncue.evaluation.traces import TRAILING_S

_RESAMPLES = 300
_TAIL = 0.025

Figures = dict[str, np.ndarray]
Estimate = dict[str, float]


class Scores(NamedTuple):
    figures: Figures  # each on the data, and then on each resample
    cases: dict[str, int]  # that each figure rests on
    plain: Figures  # the figures before `with_unseen_cases`

    @classmethod
    def of(cls, plain: Figures, cases: dict[str, int], *, is_baseline: bool) -> "Scores":
        return cls(with_unseen_cases(plain, cases, is_baseline=is_baseline), cases, plain)


def resampling_weights(count: int) -> np.ndarray:
    """How often each item counts: in the data itself, and then in each bootstrap resample."""
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return np.vstack([np.ones(count), draws])


def with_unseen_cases(figures: Figures, cases: Mapping[str, int], *, is_baseline: bool) -> Figures:
    """Resampling alone never shows an outcome that the data lacks, so 0 of 34 would seem certain to be 0.

    Each resample of a rate therefore draws a normal z and gains z² cases, which count if z is positive. At 0 of n that
    gives Wilson's bound. A baseline gets the opposite outcome, so two systems that agree on n cases may still differ
    by as much, which is Tango's bound. A time from a handful of cases gets the widest interval: 0 to `TRAILING_S`.
    """
    widened = {}
    for name, values in figures.items():
        # A verdict subtracts this figure from the cut-offs, and with the same draws their added cases would cancel.
        scores = _normal_scores(seed=2 if name == "turns_ended" else 1) * (-1 if is_baseline else 1)
        added, happened = scores**2, scores > 0
        resamples, count = values[1:], cases[name]
        if not is_time(name):
            resamples = (count * resamples + np.where(happened, added, 0)) / (count + added)
        elif count < MIN_TIMED_CASES:
            resamples = np.where(happened, TRAILING_S, 0)
        widened[name] = np.append(values[0], resamples)
    return widened


@cache
def _normal_scores(seed: int) -> np.ndarray:
    """Evenly spaced quantiles, so that the bounds do not depend on the luck of a draw."""
    quantiles = np.linspace(0, 1, _RESAMPLES).clip(0.5 / _RESAMPLES, 1 - 0.5 / _RESAMPLES)
    return np.random.default_rng(seed).permutation([NormalDist().inv_cdf(quantile) for quantile in quantiles])


def estimate(resampled: np.ndarray) -> Estimate:
    value, resamples = resampled[0], resampled[1:][np.isfinite(resampled[1:])]
    low, high = np.quantile(resamples, [_TAIL, 1 - _TAIL]) if len(resamples) else (value, value)
    return {"value": _rounded(value), "low": _rounded(min(low, value)), "high": _rounded(max(high, value))}


def estimates(figures: Figures, cases: Mapping[str, int]) -> dict[str, Estimate]:
    """Each figure that the data has. Those in `cases` say how many they rest on."""
    found = {name: estimate(values) for name, values in figures.items() if not np.isnan(values[0])}
    for name in found.keys() & cases.keys():
        one = found[name]
        one["cases"] = cases[name]
        if not is_time(name):
            # A few clips with many pauses each vary too little between resamples.
            low, high = _wilson(figures[name][0], cases[name])
            one["low"], one["high"] = min(one["low"], _rounded(low)), max(one["high"], _rounded(high))
    return found


def _wilson(rate: float, cases: int) -> tuple[float, float]:
    added = NormalDist().inv_cdf(_TAIL) ** 2
    middle, reach = cases * rate + added / 2, np.sqrt(added * (cases * rate * (1 - rate) + added / 4))
    return (middle - reach) / (cases + added), (middle + reach) / (cases + added)


def _rounded(value: float) -> float:
    return round(float(value), 4) or 0.0  # never -0.0
