"""Correlations with 95% intervals."""

import math
from collections import Counter
from collections.abc import Collection
from statistics import correlation
from typing import TypedDict

from dialoflow.analysis.intervals import MIN_FOR_INTERVAL, TAIL, Estimate, critical_value, without_interval

_MIN_UNLIKE = 3


class Correlations(TypedDict):
    pearson: Estimate
    spearman: Estimate


def varies(values: Collection[float]) -> bool:
    """Whether enough values differ from the commonest. A correlation would otherwise rest on one or two items."""
    return len(values) - max(Counter(values).values(), default=0) >= _MIN_UNLIKE


def _fisher_estimate(value: float, size: int, inflation: float) -> Estimate:
    reach = critical_value(TAIL) * math.sqrt(inflation / (size - 3))
    if abs(value) < 1 - 1e-9:
        centre = math.atanh(value)
        return {"value": value, "low": math.tanh(centre - reach), "high": math.tanh(centre + reach)}
    # A perfect order would get an interval of no width. It gets that of the next best, with two neighbours swapped.
    inner = math.tanh(math.atanh(1 - 12 / (size**3 - size)) - reach)
    return {"value": 1.0, "low": inner, "high": 1.0} if value > 0 else {"value": -1.0, "low": -1.0, "high": -inner}


def correlations(first: Collection[float], second: Collection[float]) -> Correlations:
    """Pearson's and Spearman's, with Fisher's intervals; the latter's is widened as Bonett and Wright propose."""
    if len(first) < MIN_FOR_INTERVAL or not (varies(first) and varies(second)):
        return {"pearson": without_interval(), "spearman": without_interval()}
    x, y = list(map(float, first)), list(map(float, second))
    pearson, spearman = correlation(x, y), correlation(x, y, method="ranked")
    return {
        "pearson": _fisher_estimate(pearson, len(x), 1),
        "spearman": _fisher_estimate(spearman, len(x), 1 + spearman**2 / 2),
    }
