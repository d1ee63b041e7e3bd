"""Means and correlations with 95% intervals. Resampling has a fixed seed, so the same data gives the same interval."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

Array = NDArray[Any]
Estimate = dict[str, float | None]  # value, low, high

RESAMPLES = 2000
MIN_FOR_INTERVAL = 5
_ITEMS_A_BLOCK = 4_000_000


def resamples(size: int, count: int = RESAMPLES, seed: int = 0) -> Iterator[Array]:
    """Blocks of rows of indices, `count` rows in all."""
    generator = numpy.random.default_rng(seed)
    block = max(1, _ITEMS_A_BLOCK // size)
    for done in range(0, count, block):
        yield generator.integers(size, size=(min(block, count - done), size))


def estimate(value: float, samples: Array | None) -> Estimate:
    finite = numpy.empty(0) if samples is None else samples[numpy.isfinite(samples)]
    if not numpy.isfinite(value):
        return {"value": None, "low": None, "high": None}
    low, high = numpy.quantile(finite, [0.025, 0.975]).tolist() if len(finite) else (None, None)
    return {"value": float(value), "low": low, "high": high}


def resampled_means(values: Sequence[float] | Array, seed: int = 0) -> Array | None:
    array = numpy.sort(numpy.asarray(values, dtype=float))  # Sorted, so that the order of the input changes nothing.
    if len(array) < MIN_FOR_INTERVAL:
        return None
    means = numpy.concatenate([array[rows].mean(1) for rows in resamples(len(array), seed=seed)])
    # The plain bootstrap is too narrow on few items. This widens it as Student's t widens the normal interval.
    freedom = len(array) - 1
    widening = (len(array) / freedom) ** 0.5 * (1 + 1.21 / freedom + 1.44 / freedom**2 + 1.3 / freedom**3)
    return array.mean() + (means - array.mean()) * widening


def mean_estimate(values: Sequence[float] | Array) -> Estimate:
    return estimate(float(numpy.mean(values)) if len(values) else numpy.nan, resampled_means(values))


def difference_estimate(first: Sequence[float], second: Sequence[float], paired: bool) -> Estimate:
    """The mean of `second` less the mean of `first`."""
    if paired:
        return mean_estimate(numpy.subtract(second, first))
    first_means, second_means = resampled_means(first, seed=0), resampled_means(second, seed=1)
    samples = None if first_means is None or second_means is None else second_means - first_means
    return estimate(float(numpy.mean(second) - numpy.mean(first)), samples)


def _pearson(x: Array, y: Array) -> Array:
    is_constant = (numpy.ptp(x, axis=-1) == 0) | (numpy.ptp(y, axis=-1) == 0)
    x, y = x - x.mean(-1, keepdims=True), y - y.mean(-1, keepdims=True)
    scale = numpy.sqrt((x * x).sum(-1) * (y * y).sum(-1))
    return (x * y).sum(-1) / numpy.where(is_constant, numpy.nan, scale)


def _ranks(values: Array, rows: Array) -> Array:
    """The ranks of `values[rows]` within each row, ties sharing their mean rank. Counting spares a sort a row."""
    distinct, codes = numpy.unique(values, return_inverse=True)
    cells = codes[rows] + len(distinct) * numpy.arange(len(rows))[:, None]
    counts = numpy.bincount(cells.ravel(), minlength=len(distinct) * len(rows)).reshape(len(rows), -1)
    return (counts.cumsum(1) - (counts - 1) / 2).ravel()[cells]


def correlations(first: Sequence[float] | Array, second: Sequence[float] | Array) -> dict[str, Estimate]:
    """Pearson and Spearman, each undefined for under three items or a constant."""
    x, y = numpy.asarray(first, dtype=float), numpy.asarray(second, dtype=float)
    if len(x) < 3:
        return {name: estimate(numpy.nan, None) for name in ("pearson", "spearman")}

    def both(rows: Array) -> Array:
        return numpy.stack([_pearson(x[rows], y[rows]), _pearson(_ranks(x, rows), _ranks(y, rows))])

    values = both(numpy.arange(len(x))[None])[:, 0]
    samples: Any = [None, None]
    if len(x) >= MIN_FOR_INTERVAL:
        samples = numpy.concatenate([both(rows) for rows in resamples(len(x))], axis=1)
    return {"pearson": estimate(values[0], samples[0]), "spearman": estimate(values[1], samples[1])}
