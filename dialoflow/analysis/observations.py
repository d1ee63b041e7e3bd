"""What the statistics keep of a result. Copies of a dialogue are one observation."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy

from dialoflow.analysis.intervals import Estimate
from dialoflow.analysis.metrics import METRICS, metrics_of
from dialoflow.analysis.statistics import Array, mean_estimate
from dialoflow.data.results import Finding, Result

# In a rate, a longer dialogue counts as this many replies. One user who stays for hours would drown the others.
MAX_REPLIES = 10


@dataclass(slots=True)
class Observation:
    """
    Attributes:
        key: The same for copies of a dialogue.
        replies: None where the result has no `turns`.
        findings: The number of replies with each.
    """

    id: str
    key: Hashable
    values: dict[str, float | None]
    out_of_scope: bool
    replies: int | None
    findings: Counter[Finding]

    def is_unscored(self, metric: str) -> bool:
        return self.values.get(metric) is None and not self.out_of_scope


def _key(result: Result) -> Hashable:
    if content := result.get("content"):
        return content
    # Version 0.1 did not name the content, so copies are told by their numbers, which batching moves a little.
    numbers = [value for value in metrics_of(result).values() if value is not None]
    similarities = result.get("similarities") or []
    if not numbers and not similarities:
        return object()
    return *(f"{value:.6g}" for value in numbers), hash(tuple(round(value, 4) for value in similarities))


def observe(result: Result, without: frozenset[Finding] = frozenset()) -> Observation:
    """`without` leaves out the replies that have one of these findings."""
    replies = [set(turn["findings"]) for turn in result.get("turns") or [] if without.isdisjoint(turn["findings"])]
    return Observation(
        id=str(result.get("id")),
        key=_key(result),
        values=metrics_of(result),
        out_of_scope=bool(result.get("out_of_scope")),
        replies=len(replies) if "turns" in result else None,
        findings=Counter(name for findings in replies for name in findings),
    )


def distinct(observations: Iterable[Observation]) -> list[Observation]:
    return list({observation.key: observation for observation in observations}.values())


def deciding_metric(observations: Sequence[Observation]) -> str:
    """Who passes a calibration wants it to decide. A metric that dialogues lack for being out of scope still does."""
    given = {name for item in observations for name, value in item.values.items() if value is not None}
    given.update(name for item in observations if item.out_of_scope for name in item.values)
    given = given or {name for item in observations for name in item.values}
    return next((name for name in ("predicted_rating", *METRICS) if name in given), METRICS[0])


def values_of(observations: Iterable[Observation], metric: str) -> Array:
    return numpy.array([value for item in observations if (value := item.values.get(metric)) is not None], dtype=float)


def metric_estimate(observations: Iterable[Observation], metric: str) -> Estimate:
    return mean_estimate(values_of(observations, metric), (0, 1) if metric == "quality" else (-math.inf, math.inf))


def hits_and_sizes(observations: Sequence[Observation], finding: Finding) -> tuple[Array, Array]:
    """Each dialogue's replies with the finding, and all its replies."""
    hits = numpy.array([item.findings.get(finding, 0) for item in observations], dtype=float)
    replies = numpy.array([item.replies or 0 for item in observations], dtype=float)
    sizes = replies.clip(max=MAX_REPLIES)
    return hits * sizes / replies.clip(min=1), sizes
