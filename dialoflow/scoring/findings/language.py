"""Which language a text is in."""

import re
import threading
from functools import cache
from typing import TYPE_CHECKING

from dialoflow.scoring.findings.text import english_words, length_of, prose_of, words_of

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

type Chances = dict[str, float]

_READ = 600  # Characters; more do not change the answer.
_ENGLISH: Chances = {"en": 1.0}
# Small relatives of big languages, which would claim their short sentences. So would those with three-letter codes.
_LOOK_ALIKES = {"an", "fo", "fy", "gl", "la", "lb", "nn", "oc", "se", "vo", "wa"}
_NAME = re.compile(r"(?<=[\w,&] )[A-Z][\w'’-]*")
_IDENTIFIER = re.compile(r"(?<!\S)(?=[!-~]{0,80}?(?:[_/\\=<>{}@#\d]|[a-z][.(][a-z]|[a-z][A-Z]))[!-~]+")
_LATIN = re.compile(r"[a-zA-Z]+")
_LANGUAGE_NAMES = (
    "english|spanish|french|german|italian|portuguese|dutch|swedish|norwegian|danish|finnish|polish|czech|russian|"
    "ukrainian|greek|turkish|arabic|hebrew|persian|hindi|bengali|urdu|chinese|mandarin|cantonese|japanese|korean|"
    "vietnamese|thai|indonesian|tagalog|swahili|romanian|hungarian|latin"
)
_ABOUT_LANGUAGES = re.compile(
    rf"\b(?:in|into|to|speak|learn|learning|practi[cs]e|my|the|use) (?:{_LANGUAGE_NAMES})"
    r"(?! (?:food|restaurant|cuisine|place|team|movie|film|history|people|culture))\b"
    rf"|\b(?:{_LANGUAGE_NAMES})(?:,? please| version| word| sentence| phrase| teacher| tutor)"
    r"|\b(?:another|other) language|translat|\btradu|übersetz|\bvertaa?l|перев[ео]д|翻[译訳譯]|번역|ترجم|अनुवाद"
    r"|\bingl[eéê]s|\banglais|\benglisch|\bengels|английск|英[语語文]|영어",
    re.IGNORECASE,
)
_LAST_LATIN_LETTER = "\u024f"


_loading = threading.Lock()


@cache
def _load_identifier() -> LanguageIdentifier:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    identifier.set_languages([code for code in identifier.labels if len(code) == 2 and code not in _LOOK_ALIKES])
    return identifier


def _identifier() -> LanguageIdentifier:
    with _loading:
        return _load_identifier()


def load_ahead() -> None:
    """Unpack the identifier in a thread, for a caller that is about to spend seconds on importing torch."""
    threading.Thread(target=_identifier).start()


def language_chances(prose: str) -> Chances:
    """The probability of each language, the likeliest first. Empty if the prose is too short or unclear."""
    text = _IDENTIFIER.sub(" ", prose[:_READ])
    words = [word for word in words_of(_NAME.sub("", text.lower() if text.isupper() else text)) if not word.isdigit()]
    other_script = [word for word in words if word[0] > _LAST_LATIN_LETTER]
    if 2 * length_of(other_script) > length_of(words):
        enough = length_of(other_script) >= 2 and len(set("".join(other_script))) >= 4
        return dict(_identifier().rank(_LATIN.sub("", text))) if enough else {}
    distinct, known = set(words), english_words()
    letters = sum(map(len, distinct))
    if len(distinct) < 3 or letters < 8:
        return {}
    english_share = sum(len(word) for word in distinct if word in known) / letters
    if english_share >= 0.75:  # Most English logs never load the identifier, which takes half a second.
        return _ENGLISH
    chances = dict(_identifier().rank(text.lower()))
    if chances["en"] >= 0.5:
        return _ENGLISH
    # Typos and slang look a little like many languages, and much like none.
    is_clear = max(chances.values()) >= (0.5 if english_share < 0.3 else 0.8) or chances["en"] < 1e-5
    return chances if is_clear and chances["en"] < 0.005 and english_share < 0.65 else {}


def likeliest(chances: Chances) -> str | None:
    return next(iter(chances), None)


def language_of(text: str) -> str | None:
    """An ISO 639-1 code, or None if the text is too short or unclear. Code, addresses and names do not count."""
    return likeliest(language_chances(prose_of(text)))


def differ(first: Chances, second: Chances) -> bool:
    """Whether neither text could be in the other's language, as a short Spanish one could be in Portuguese."""
    one, other = likeliest(first), likeliest(second)
    return one is not None and other is not None and first.get(other, 0) + second.get(one, 0) < 0.01


def speaks_of_languages(prose: str) -> bool:
    """Whether a user asks for a translation, or for a language by its name."""
    return _ABOUT_LANGUAGES.search(prose) is not None
