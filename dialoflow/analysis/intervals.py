"""A figure with its interval.

The intervals here are closed forms, which the tests hold against SciPy's. Importing any part of SciPy would take most
of the second that `compare` and `correlate` may use.
"""

import math
from statistics import NormalDist
from typing import TypedDict

MIN_FOR_INTERVAL = 5
TAIL = 0.025  # On each side of a 95% interval.


class Estimate(TypedDict):
    """A figure and its interval. What the data cannot support is None."""

    value: float | None
    low: float | None
    high: float | None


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
