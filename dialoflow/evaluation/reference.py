"""The reply metrics of DialoGPT and the paper, with paired tests between systems."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from dialoflow.analysis.statistics import estimate, resamples
from dialoflow.evaluation.meteor import meteor_scores, meteor_statistics
from dialoflow.evaluation.ngrams import ngram_scores, ngram_statistics

BOOTSTRAP_SAMPLES = 1000


def diversity(replies: Sequence[str]) -> dict[str, float]:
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
    """One system's statistics, from which any weighting of its replies is scored without reading them again."""

    def __init__(self, replies: Sequence[str], references: Sequence[Sequence[str] | str], meteor: bool = False) -> None:
        if isinstance(replies, str) or len(replies) != len(references) or not len(replies):
            raise ValueError(f"There are {len(replies)} replies and {len(references)} lists of references.")
        # An empty reference counts towards the references' length, as in mteval. None stands for a missing one.
        groups = [[text for text in ([g] if isinstance(g, str) else g) if text is not None] for g in references]
        for number, (reply, group) in enumerate(zip(replies, groups, strict=True), 1):
            if not isinstance(reply, str) or not any(text.strip() for text in group):
                raise ValueError(f"Reply {number} is not a string, or has no reference.")
        self.replies = replies
        self._ngrams = ngram_statistics(replies, groups)
        self._meteor = meteor_statistics(replies, groups) if meteor else None

    def weighted(self, weights: NDArray[Any]) -> list[dict[str, float]]:
        """The scores for each row of `weights`, which has a count for each reply."""
        scores = [ngram_scores(totals) for totals in weights @ self._ngrams]
        if self._meteor is not None:
            for row, value in zip(scores, meteor_scores(weights @ self._meteor), strict=True):
                row["meteor"] = value
        return scores

    def scores(self) -> dict[str, float]:
        return self.weighted(numpy.ones((1, len(self.replies))))[0] | diversity(self.replies)


def reference_metrics(
    replies: Sequence[str], references: Sequence[Sequence[str] | str], meteor: bool = False
) -> dict[str, float]:
    """NIST, BLEU, Entropy, Dist and length of the replies, each with its own list of references; METEOR if asked."""
    return ScoredReplies(replies, references, meteor).scores()


def paired_differences(baseline: ScoredReplies, other: ScoredReplies, dialogues: Sequence[str]) -> dict[str, Any]:
    """`other` less `baseline`, with 95% intervals. Whole dialogues are resampled: their replies are related."""
    names, members = numpy.unique(dialogues, return_inverse=True)
    draws = (row for block in resamples(len(names), BOOTSTRAP_SAMPLES) for row in block)
    weights = numpy.stack(
        [numpy.ones(len(members)), *(numpy.bincount(row, minlength=len(names))[members] for row in draws)]
    )
    before, after = baseline.weighted(weights), other.weighted(weights)
    gaps = {name: numpy.array([b[name] - a[name] for a, b in zip(before, after, strict=True)]) for name in before[0]}
    return {name: estimate(values[0], values[1:] if len(names) > 1 else None) for name, values in gaps.items()}
