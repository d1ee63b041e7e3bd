"""Repetition inside one reply."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from dialoflow.scoring.findings.text import length_of, words_of

_PLACES = 4  # The latest places of a pair of words, from which a loop may have started.
_STUCK_KEY = re.compile(r"([^\W\d_]{1,6}?)\1{11}|([!?\ufffd])\2{19}")
_SENTENCE_END = re.compile(r"[.!?。！？\n]+")
_LIST_NUMBER = re.compile(r"^[ \t]{0,8}\d{1,3}[.)] ", re.MULTILINE)


def _runs(words: list[str]) -> Iterator[tuple[int, int, int]]:
    """(start, period, end) of the stretches in which each word is the one `period` words before. One pass."""
    seen: dict[tuple[str, str], list[int]] = {}
    starts: dict[int, int] = {}  # Of the stretches under way, by period.
    for index, pair in enumerate(pairwise([*words, ""])):
        if starts:
            for period in [period for period in starts if words[index - period] != pair[0]]:
                yield starts.pop(period), period, index
        places = seen.setdefault(pair, [])
        for place in places[-_PLACES:]:
            starts.setdefault(index - place, place)
        places.append(index)
    yield from ((start, period, len(words)) for period, start in starts.items())


def _is_loop(words: list[str], start: int, period: int, end: int) -> bool:
    copies = (end - start) // period
    if copies < 2:
        return False
    unit = words[start : start + period]
    if not any(word.isalpha() and (len(word) > 1 or not word.isascii() or word == "i") for word in unit):
        return False  # Figures and formulas.
    size = length_of(unit)
    if copies == 2:  # A heading's words often start its paragraph too.
        return size >= 12 or size >= 4 and end - start >= 0.7 * len(words)
    return size >= 2 or copies * size >= 5


def goes_in_circles(prose: str) -> bool:
    prose = _LIST_NUMBER.sub("", prose)
    words = words_of(prose)
    if len(set(words)) < len(words) - 2:
        if any(_is_loop(words, *run) for run in _runs(words)):
            return True
        sentences = Counter(tuple(words_of(sentence)) for sentence in _SENTENCE_END.split(prose))
        repeated = sum(count * len(sentence) for sentence, count in sentences.items() if count > 2 < len(sentence))
        if 2 * repeated > len(words):
            return True
    return _STUCK_KEY.search(prose) is not None
