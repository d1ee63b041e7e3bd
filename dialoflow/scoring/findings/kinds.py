"""What kind of thing a turn says, whatever its context: learned from words, shapes and its sentence vector."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from numpy.typing import NDArray

from dialoflow.scoring.findings.linear import Features, Name, shipped
from dialoflow.scoring.findings.text import english_words, is_topical

_READ = 400  # Characters.
_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+|[^\s,]")
_SHAPES = re.compile(
    r"(?P<exception>\w(?:Error|Exception)\b)|(?P<dotted>[a-z]\.[A-Za-z]{2})|(?P<camel>[a-z][A-Z][a-z])"
    r"|(?P<constant>[A-Z]_[A-Z])|(?P<snake>[a-z]_[a-z])|(?P<status>\b[45][0-2]\d\b)|(?P<address>\b0x[\da-fA-F])"
    r"|(?P<capitals>\b[A-Z]{4})|(?P<path>/\w{1,30}/)|(?P<label>\w: )|(?P<none>[a-z,] None\b)"
)
_QUIZ_BLANK = re.compile(r"\b_{3,}\b")
_CONTRACTION = re.compile(r"\b(?:can'?t|cannot|(do|does|did|is|are|was|were|could|would|wo|have|has)n'?t)\b", re.I)


class Kinds(NamedTuple):
    """Log-odds, shifted so that a turn is of a kind where they are above zero."""

    error_text: float
    canned_fallback: float
    routine: float  # A bot's confirmation, read-back or "Anything else?".
    complaint: float
    asks_again: float  # A user asks to hear something again, or for one more.
    assent: float  # "Yes", "No" or "Okay": nothing new.
    greeting: float  # Also thanks and farewells.


NO_KIND = Kinds(*[-10.0] * len(Kinds._fields))


def kind_features(text: str) -> Features:
    start = _CONTRACTION.sub(lambda found: f"{found[1] or 'can'} not", text[:_READ].replace("’", "'"))
    tokens = [token.lower() for token in _TOKEN.findall(start.replace("'", ""))]
    words = [token for token in tokens if token.isalpha()]
    names = [*tokens, *map(" ".join, pairwise(["<start>", *tokens[:1]])), *map(" ".join, pairwise([*words, "<end>"]))]
    names += [f"{word[:5]}-" for word in words if len(word) >= 5]
    names += [f"{first} _ {last}" for first, last in zip(words, words[2:], strict=False)]
    features = dict.fromkeys(names, (len(names) + 8) ** -0.5)
    features |= {f"<{found.lastgroup}>": 0.25 for found in _SHAPES.finditer(start)}
    # Stock phrases are short, and name nothing.
    topical = sum(is_topical(word) for word in words if word in english_words())
    return features | {f"<length {len(tokens).bit_length()}>": 0.2, f"<topical {topical.bit_length()}>": 0.2}


@lru_cache(maxsize=4096)  # The judge asks again after the findings, and a live scorer at every turn.
def _odds_from_words(classifier: Name, start: str) -> NDArray:
    return shipped(classifier).log_odds(kind_features(_QUIZ_BLANK.sub("what", start)))


def kinds_of(text: str, vector: NDArray | None) -> Kinds:
    if vector is None:
        return Kinds(*_odds_from_words("kinds_from_text", text[:_READ]).tolist())
    from_vector = vector @ shipped("kinds_with_vectors").vector_weights
    return Kinds(*(_odds_from_words("kinds_with_vectors", text[:_READ]) + from_vector).tolist())
