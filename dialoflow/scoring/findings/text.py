"""The words and the prose of a turn. Every pattern here is bounded, so that time is linear in any text."""

import re
from functools import cache
from importlib.resources import files

KEPT_AT_EACH_END = 2000  # Characters. What goes wrong with a reply shows at its start or its end.
_COMMON_WORDS = 400

# Chinese, Japanese, Thai, Lao, Burmese and Khmer put no space between words: each character is a token.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3040-\u30ff\u3400-\u9fff"
_VOWEL_SIGNS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # `\w` would split words at them.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_VOWEL_SIGNS}])+")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_NOT_PROSE = re.compile(
    r"`[^`\n]{1,300}`"  # Code,
    r"|https?://\S+|www\.\S+|(?<![\w.+-])[\w.+-]{1,64}@\w\S*"  # addresses,
    r"|\$\$[^$]{1,600}\$\$|\\\[.{1,400}?\\\]|\\\(.{1,200}?\\\)|\$(?![\d{ ])[^$\n]{1,200}(?<! )\$"  # mathematics,
    r"|^[ \t]{0,8}\|.*|^(?: {4}|\t)(?![ \t]{0,12}(?:[-*+]|\d+\.) ).*",  # tables and indented code.
    re.MULTILINE,
)
FENCE = "```"
NOT_PROSE = "\ufffc"  # Stands where something was taken out.


def words_of(text: str) -> list[str]:
    lower = text.lower().replace("'", "").replace("’", "")
    return (_ASCII_WORD if lower.isascii() else _WORD).findall(lower)


def length_of(words: list[str]) -> float:
    """In words, where two characters of a script without spaces count as one."""
    joined = "".join(words)
    return len(words) - (0 if joined.isascii() else len(_UNSPACED_CHARACTER.findall(joined)) / 2)


def clipped(text: str) -> str:
    if len(text) <= 2 * KEPT_AT_EACH_END:
        return text
    return f"{text[:KEPT_AT_EACH_END]}\n{text[-KEPT_AT_EACH_END:]}"


def prose_of(text: str) -> str:
    """The text without code, addresses, mathematics and tables."""
    return _NOT_PROSE.sub(NOT_PROSE, clipped(NOT_PROSE.join(text.split(FENCE)[::2])))


@cache
def english_words() -> dict[str, int]:
    """Common English words, each with its rank by frequency."""
    listed = files(__package__).joinpath("words.txt").read_text(encoding="utf-8").split()
    return {word: rank for rank, word in enumerate(listed)}


def is_topical(word: str) -> bool:
    """Whether the word is rare enough to say what a text is about."""
    return english_words().get(word, _COMMON_WORDS) >= _COMMON_WORDS and (len(word) > 2 or not word.isascii())
