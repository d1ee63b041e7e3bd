"""Scripts that put no space between words. Their characters count as words, as is usual for BLEU in Chinese."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from regex import Pattern

# The line-break class SA is Thai, Lao, Khmer, Myanmar and their kin. U+30FC, the long vowel of kana, has no script.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Javanese}\p{Line_Break=SA}\u30fc\uff70"


@cache
def _patterns() -> tuple[Pattern[str], Pattern[str]]:
    import regex  # `re` knows neither scripts nor `\X`, a character with its marks.

    return regex.compile(f"[{_UNSPACED}]"), regex.compile(rf"(?=[{_UNSPACED}]|(?![\x00-\x7f])[\p{{P}}\p{{S}}])\X")


def is_unspaced(text: str) -> bool:
    return not text.isascii() and _patterns()[0].search(text) is not None


def with_spaces(text: str) -> str:
    """`订单A17到了。` as `订 单 A17 到 了 。`. Text without such a script stays as it is, with its punctuation."""
    return " ".join(_patterns()[1].sub(r" \g<0> ", text).split()) if is_unspaced(text) else text
