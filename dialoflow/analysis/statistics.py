"""Means and rates with 95% intervals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from dialoflow.analysis.intervals import MIN_FOR_INTERVAL, TAIL, Estimate, critical_value, without_interval

Array = NDArray[Any]


def mean_estimate(values: Sequence[float] | Array, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Estimate:
    """The mean with Student's interval. Values that are all alike show no spread to make an interval of."""
    if not len(values):
        return without_interval()
    mean = float(numpy.mean(values))
    if len(values) < MIN_FOR_INTERVAL or numpy.ptp(values) == 0:
        return without_interval(mean)
    reach = critical_value(TAIL, len(values) - 1) * math.sqrt(numpy.var(values, ddof=1) / len(values))
    return {"value": mean, "low": max(mean - reach, bounds[0]), "high": min(mean + reach, bounds[1])}


def rate_residuals(hits: Array, sizes: Array) -> Array:
    """How far each dialogue pulls the rate of all. Dialogues are independent, and the turns within one are not."""
    return (hits - sizes * hits.sum() / sizes.sum()) / sizes.sum()


def variance_of(residuals: Array) -> float:
    return float(residuals @ residuals) * len(residuals) / (len(residuals) - 1)


def rate_estimate(hits: Array, sizes: Array) -> Estimate:
    """All hits over all sizes. The interval is Wilson's, for as many independent turns as the dialogues are worth."""
    hits, sizes = hits[sizes > 0], sizes[sizes > 0]
    if not len(sizes):
        return without_interval()
    rate = float(hits.sum() / sizes.sum())
    if len(sizes) < MIN_FOR_INTERVAL:
        return without_interval(rate)
    variance = variance_of(rate_residuals(hits, sizes))
    worth = min(rate * (1 - rate) / variance, float(sizes.sum())) if variance > 1e-20 else len(sizes)
    pull = critical_value(TAIL) ** 2 / worth
    centre, reach = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = (centre - reach) / (1 + pull), (centre + reach) / (1 + pull)
    return {"value": rate, "low": min(max(low, 0.0), rate), "high": max(min(high, 1.0), rate)}
