"""How far a candidate's mean or rate lies from a baseline's, and how sure that is."""

import math
from dataclasses import dataclass
from statistics import harmonic_mean
from typing import Literal

from dialoflow.analysis.intervals import MIN_FOR_INTERVAL, Estimate, critical_value, without_interval
from dialoflow.analysis.statistics import Array, rate_residuals, variance_of

type Change = Literal["rose", "fell", "no clear change"]

_MISSES = 0.2  # "Would show" means four times in five.
_SMALL = 0.1  # Of a dialogue's standard deviation.


@dataclass(frozen=True)
class Difference:
    """The candidate less the baseline. A `tail` is the chance of being wrong in one direction.

    Attributes:
        error: The standard error.
        size: The dialogues a side.
    """

    value: float
    error: float
    freedom: float
    size: float

    def reach(self, tail: float) -> float:
        return critical_value(tail, self.freedom) * self.error

    def estimate(self, tail: float) -> Estimate:
        if not self.error:
            return without_interval(self.value)
        return {"value": self.value, "low": self.value - self.reach(tail), "high": self.value + self.reach(tail)}

    def change(self, tail: float, margin: float) -> Change:
        if not self.error or abs(self.value) - self.reach(tail) <= margin:
            return "no clear change"
        return "rose" if self.value > 0 else "fell"

    def to_show(self, tail: float, margin: float) -> tuple[float, int] | None:
        """The difference seen, or a small one if that is more, and the dialogues a side that would show it."""
        if not self.error:
            return None
        spread = self.error * math.sqrt(self.size)
        beyond = max(abs(self.value) - margin, _SMALL * spread / math.sqrt(2))
        errors = critical_value(tail, self.freedom) + critical_value(_MISSES)
        return margin + beyond, math.ceil((errors * spread / beyond) ** 2)


def mean_difference(first: Array, second: Array, paired: bool) -> Difference | None:
    """Student's test of pairs, or Welch's."""
    sizes = [len(first), len(second)]
    if min(sizes) < MIN_FOR_INTERVAL:
        return None
    value = float(second.mean() - first.mean())
    if paired:
        variance, freedom = (second - first).var(ddof=1) / len(first), len(first) - 1.0
    else:
        parts = [side.var(ddof=1) / len(side) for side in (first, second)]
        variance = sum(parts)
        shares = [part / variance for part in parts] if variance else [0.5, 0.5]
        freedom = 1 / sum(share**2 / (size - 1) for share, size in zip(shares, sizes, strict=True))
    # Values that are all alike do not make a difference certain: the next dialogue may show none. Nor is the rounding
    # of float32 a difference.
    least = max(abs(value) / min(sizes), 1e-6 * abs(float(first.mean()))) if value else 0.0
    return Difference(value, max(math.sqrt(variance), least), float(freedom), harmonic_mean(sizes))


def rate_difference(first: tuple[Array, Array], second: tuple[Array, Array], paired: bool) -> Difference | None:
    """Each side is the hits and the sizes of its dialogues.

    The error is the larger of the one that the sides show and the one that they would have with a common rate. Each
    alone is too small for a rare finding, when one side or the other has fewer dialogues.
    """
    sides = (first, second)
    counts = [int((sizes > 0).sum()) for _, sizes in sides]
    if min(counts) < MIN_FOR_INTERVAL:
        return None
    hit, turns = [float(hits.sum()) for hits, _ in sides], [float(sizes.sum()) for _, sizes in sides]
    own = [rate_residuals(*side) for side in sides]
    common = [hits - sizes * sum(hit) / sum(turns) for hits, sizes in sides]
    if paired:
        variances = [variance_of(own[1] - own[0]), variance_of(common[1] / turns[1] - common[0] / turns[0])]
    else:
        a_turn = sum(map(variance_of, common)) / sum(turns)
        variances = [sum(map(variance_of, own)), a_turn / turns[0] + a_turn / turns[1]]
    value = hit[1] / turns[1] - hit[0] / turns[0]
    return Difference(value, math.sqrt(max(variances)), min(counts) - 1, harmonic_mean(counts))
