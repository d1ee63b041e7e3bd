"""How much each of several replies has in common with the others. It needs no model."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

_WORD = re.compile(r"[^\W\u2e80-\uffff]+|\S")  # Scripts without spaces go by character.


def _grams(text: str) -> set[tuple[object, int]]:
    """The words and the pairs of words. A second use is another member, so sets intersect as bags do."""
    words = _WORD.findall(text.casefold())
    return {(gram, use) for gram, count in Counter([*words, *pairwise(words)]).items() for use in range(count)}


def agreements(replies: Sequence[str], recall: float) -> list[float]:
    """Each reply's mean F-score against the others. `recall`, from 0 to 1, is the weight that favours longer ones."""
    grams = list(map(_grams, replies))

    def overlap(own: set[tuple[object, int]], other: set[tuple[object, int]]) -> float:
        return len(own & other) / ((1 - recall) * len(own) + recall * len(other) or 1)

    return [sum(overlap(own, other) for other in grams if other is not own) / max(len(grams) - 1, 1) for own in grams]
