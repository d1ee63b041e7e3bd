"""Means, rates and correlations with 95% intervals.

These are closed forms, which the tests hold against SciPy's. Importing any part of SciPy would take most of the second
that `compare` and `correlate` may use.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist, correlation
from typing import Any, TypedDict

import numpy
from numpy.typing import NDArray

Array = NDArray[Any]

MIN_FOR_INTERVAL = 5
_TAIL = 0.025
_MIN_UNLIKE = 3


class Estimate(TypedDict):
    """A figure and its interval. What the data cannot support is None."""

    value: float | None
    low: float | None
    high: float | None


class Correlations(TypedDict):
    pearson: Estimate
    spearman: Estimate


def without_interval(value: float | None = None) -> Estimate:
    return {"value": value, "low": None, "high": None}


def critical_value(tail: float, freedom: float = math.inf) -> float:
    """What Student's t exceeds with the probability `tail`, by Fisher's series. Good from 4 degrees of freedom on."""
    z = -NormalDist().inv_cdf(tail)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / freedom**power for power, term in enumerate(terms))


def mean_estimate(values: Sequence[float] | Array, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Estimate:
    """The mean with Student's interval. Values that are all alike show no spread to make an interval of."""
    if not len(values):
        return without_interval()
    mean = float(numpy.mean(values))
    if len(values) < MIN_FOR_INTERVAL or numpy.ptp(values) == 0:
        return without_interval(mean)
    reach = critical_value(_TAIL, len(values) - 1) * math.sqrt(numpy.var(values, ddof=1) / len(values))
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
    pull = critical_value(_TAIL) ** 2 / worth
    centre, reach = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = (centre - reach) / (1 + pull), (centre + reach) / (1 + pull)
    return {"value": rate, "low": min(max(low, 0.0), rate), "high": max(min(high, 1.0), rate)}


def varies(values: Sequence[float] | Array) -> bool:
    """Whether enough values differ from the commonest. A correlation would otherwise rest on one or two items."""
    return len(values) - max(Counter(values).values(), default=0) >= _MIN_UNLIKE


def _fisher_estimate(value: float, size: int, inflation: float) -> Estimate:
    reach = critical_value(_TAIL) * math.sqrt(inflation / (size - 3))
    if abs(value) < 1 - 1e-9:
        centre = math.atanh(value)
        return {"value": value, "low": math.tanh(centre - reach), "high": math.tanh(centre + reach)}
    # A perfect order would get an interval of no width. It gets that of the next best, with two neighbours swapped.
    inner = math.tanh(math.atanh(1 - 12 / (size**3 - size)) - reach)
    return {"value": 1.0, "low": inner, "high": 1.0} if value > 0 else {"value": -1.0, "low": -1.0, "high": -inner}


def correlations(first: Sequence[float] | Array, second: Sequence[float] | Array) -> Correlations:
    """Pearson's and Spearman's, with Fisher's intervals; the latter's is widened as Bonett and Wright propose."""
    if len(first) < MIN_FOR_INTERVAL or not (varies(first) and varies(second)):
        return {"pearson": without_interval(), "spearman": without_interval()}
    x, y = list(map(float, first)), list(map(float, second))
    pearson, spearman = correlation(x, y), correlation(x, y, method="ranked")
    return {
        "pearson": _fisher_estimate(pearson, len(x), 1),
        "spearman": _fisher_estimate(spearman, len(x), 1 + spearman**2 / 2),
    }
