"""The reply metrics of DialoGPT and the paper, with paired tests between systems."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy

from dialoflow.analysis.intervals import Estimate
from dialoflow.evaluation.meteor import meteor_scores, meteor_statistics
from dialoflow.evaluation.ngrams import COLUMNS, Statistics, ngram_scores, ngram_statistics
from dialoflow.evaluation.results import Scores
from dialoflow.evaluation.unspaced import is_unspaced, with_spaces

BOOTSTRAP_SAMPLES = 1000
MIN_DIALOGUES = 5  # For an interval.
_DRAWS_A_BATCH = 4_000_000


def diversity(replies: Sequence[str]) -> Scores:
    """On words as white space splits them, with their case."""
    rows = [reply.split() for reply in replies]
    grams = {n: Counter(tuple(row[at : at + n]) for row in rows for at in range(len(row) - n + 1)) for n in (1, 2, 4)}
    total = grams[4].total()
    return {
        "entropy_4": sum(count / total * math.log(total / count) for count in grams[4].values()) + 0.0,
        **{f"dist_{n}": len(grams[n]) / max(grams[n].total(), 1) for n in (1, 2)},
        "mean_length": grams[1].total() / len(rows),
    }


class ScoredReplies:
    """One system's `statistics`, a row a reply. Any sum of rows is scored without reading the replies again."""

    def __init__(self, replies: Sequence[str], references: Sequence[Sequence[str] | str], meteor: bool = False) -> None:
        if isinstance(replies, str) or len(replies) != len(references) or not len(replies):
            raise ValueError(f"There are {len(replies)} replies and {len(references)} lists of references.")
        # An empty reference counts towards the references' length, as in mteval. None stands for a missing one.
        groups = [[text for text in ([g] if isinstance(g, str) else g) if text is not None] for g in references]
        for number, (reply, group) in enumerate(zip(replies, groups, strict=True), 1):
            if not all(isinstance(text, str) for text in (reply, *group)) or not any(map(str.strip, group)):
                raise ValueError(f"Reply {number} is not a string, or has no reference, or one that is not a string.")
        # By the references, so that all systems on a test set are scored alike.
        self._by_character = any(map(is_unspaced, chain.from_iterable(groups)))
        self.replies, groups = list(map(with_spaces, replies)), [list(map(with_spaces, group)) for group in groups]
        self.statistics = ngram_statistics(self.replies, groups)
        if meteor:
            self.statistics = numpy.hstack([self.statistics, meteor_statistics(self.replies, groups)])

    def scores_of(self, totals: Statistics) -> list[Scores]:
        """The scores against the references for each row of `totals`, which is a sum of rows of `statistics`."""
        scores = [ngram_scores(row[:COLUMNS], effective_order=self._by_character) for row in totals]
        if totals.shape[1] > COLUMNS:
            for row, value in zip(scores, meteor_scores(totals[:, COLUMNS:]), strict=True):
                row["meteor"] = value
        return scores

    @cached_property
    def overall(self) -> Scores:
        return self.scores_of(self.statistics.sum(0, keepdims=True))[0]

    def scores(self) -> Scores:
        return self.overall | diversity(self.replies)

    def totals_by(self, groups: Sequence[str] | Sequence[int]) -> Statistics:
        """A row of sums for each group, in sorted order, given each reply's group."""
        members = numpy.unique(groups, return_inverse=True)[1]
        return numpy.column_stack([numpy.bincount(members, column) for column in self.statistics.T])


def reference_metrics(
    replies: Sequence[str], references: Sequence[Sequence[str] | str], meteor: bool = False
) -> Scores:
    """NIST, BLEU, Entropy, Dist and length of the replies, each with its own list of references; METEOR if asked.

    In Chinese, Japanese, Thai and other scripts without spaces, each character counts as a word.
    """
    return ScoredReplies(replies, references, meteor).scores()


def paired_differences(baseline: ScoredReplies, other: ScoredReplies, dialogues: Sequence[str]) -> dict[str, Estimate]:
    """`other` less `baseline`, with 95% intervals. Whole dialogues are resampled: their replies are related."""
    differences = {name: other.overall[name] - value for name, value in baseline.overall.items()}
    before, after = baseline.totals_by(dialogues), other.totals_by(dialogues)
    count = len(before)
    if count < MIN_DIALOGUES:
        return {name: {"value": value, "low": None, "high": None} for name, value in differences.items()}
    from scipy.stats import bootstrap

    def gaps(draws: numpy.ndarray, axis: int) -> Statistics:
        weights = numpy.array([numpy.bincount(row, minlength=count) for row in draws.astype(int)], dtype=float)
        scores = baseline.scores_of(numpy.vstack([weights @ before, weights @ after]))  # One start of METEOR's jar.
        first, second = numpy.split(numpy.array([list(row.values()) for row in scores]), 2)
        return (second - first).T

    settings = {"n_resamples": BOOTSTRAP_SAMPLES, "batch": _DRAWS_A_BATCH // count + 1, "method": "percentile"}
    lows, highs = bootstrap([numpy.arange(count)], gaps, rng=0, **settings).confidence_interval
    return {
        name: {"value": value, "low": float(low), "high": float(high)}
        for (name, value), low, high in zip(differences.items(), lows, highs, strict=True)
    }
