"""A turn and what is known of it. Each fact is worked out once, when first needed."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from numpy.typing import NDArray

from dialoflow.scoring.findings.endings import ends_open, stops_midway
from dialoflow.scoring.findings.kinds import NO_KIND, Kinds, kinds_of
from dialoflow.scoring.findings.language import Chances, language_chances, likeliest
from dialoflow.scoring.findings.text import clipped, english_words, is_topical, length_of, prose_of, words_of

_FIRST_SENTENCE = re.compile(r"[^\n]{12,80}?[.!?](?= \S)")


class Said:
    def __init__(self, text: str, vector: NDArray | None) -> None:
        self.text = text
        self.vector = vector

    @cached_property
    def words(self) -> list[str]:
        return words_of(clipped(self.text))

    @cached_property
    def length(self) -> float:
        return length_of(self.words)

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.words)

    @cached_property
    def topical(self) -> set[str]:
        return set(filter(is_topical, self.distinct))

    @cached_property
    def pairs(self) -> set[tuple[str, str]]:
        return set(pairwise(self.words))

    @cached_property
    def prose(self) -> str:
        return prose_of(self.text)

    @cached_property
    def ends_open(self) -> bool:
        return ends_open(self.prose)

    @cached_property
    def looks_cut(self) -> bool:
        """By its own words alone."""
        return self.ends_open and stops_midway(self.prose, [])

    @cached_property
    def languages(self) -> Chances:
        return language_chances(self.prose)

    @cached_property
    def is_foreign(self) -> bool:
        return likeliest(self.languages) not in ("en", None)

    @cached_property
    def reads_as_english(self) -> bool:
        """Whether the classifiers, which know only English, can judge it. A few words are enough."""
        words = [word for word in self.words[:40] if not word.isdigit()]
        return not self.is_foreign and 2 * sum(map(english_words().__contains__, words)) >= len(words)

    @cached_property
    def kinds(self) -> Kinds:
        if self.is_foreign:
            return NO_KIND
        # To the encoder, any words that it does not know look like an error message.
        return kinds_of(self.text, self.vector if self.reads_as_english else None)

    @cached_property
    def complains(self) -> bool:
        """As a whole, or in a first sentence that the request after it would drown."""
        if not self.reads_as_english:
            return False
        first = _FIRST_SENTENCE.match(self.text)
        return self.kinds.complaint > 0.5 or first is not None and kinds_of(first[0], None).complaint > 1.5


class Exchange:
    """A reply, with the turns before it (the latest first) and the user's answer if it has come."""

    def __init__(self, before: Sequence[Said], reply: Said, answer: Said | None) -> None:
        self.prompt, self.reply, self.answer = before[0], reply, answer
        self.user_turns, self.bot_turns = before[::2], before[1::2]

    @cached_property
    def is_english(self) -> bool:
        """By the latest turn whose language is clear."""
        clear = next((said for said in (self.reply, *self.user_turns, *self.bot_turns) if said.languages), None)
        return not clear.is_foreign if clear else self.prompt.reads_as_english or self.reply.reads_as_english
