"""Text as people type it: without DailyDialog's pre-tokenised spacing (`Oh , I ’ ll go .`), or invisible extras."""

import re
import unicodedata

_PUNCTUATION = str.maketrans({"’": "'", "‘": "'", "′": "'", "。": ".", "、": ",", "，": ",", "？": "?", "！": "!"})
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\s+", " "),
        (r"(?i)(?<=\w) ?' ?(s|t|m|d|ll|re|ve|am|clock)\b", r"'\1"),
        (r"(?<=\w) n't\b", "n't"),
        (r"(?<=s) ' (?=[a-z])", "' "),
        (r" (?=[.,!?;:%)”])", ""),
        (r"(?<=[($“£￥]) ", ""),
        (r'" ?([^"]*?) ?"', r'"\1"'),
        # The corpus lost the space after many full stops: `right.But`, `Mr.Smith`. `U.S.` and `a.m.` stay.
        (r"(?<=[A-Za-z0-9'][a-z0-9])\.(?=[A-Z])|(?<=OK)\.(?=[A-Z])", ". "),
    )
]


def undo_spacing(text: str) -> str:
    text = text.translate(_PUNCTUATION)
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return text.strip()


def as_typed(text: str) -> str:
    """Without the invisible differences that copying leaves, which would change the tokens."""
    if not text.isascii():
        text.encode()  # JSON can spell half a surrogate pair, which no tokenizer takes.
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return "\n".join(line.rstrip() for line in text.split("\n")) if "\n" in text else text
