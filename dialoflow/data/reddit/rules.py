"""DialoGPT's cleaning of Reddit, as named rules. Each is an SQL condition, true of a comment that breaks it."""

from collections.abc import Sequence
from dataclasses import dataclass

COMMENT_RULES = ("deleted", "blocked_subreddit", "quote", "too_few_words", "too_many_words")
ANY_TURN_RULES = ("url", "brackets", "capitals", "blocked_word")
REPLY_RULES = ("low_score", "long_word", "repeated_word")
CHAIN_RULES = ("too_few_turns", "long_chain", *ANY_TURN_RULES, *REPLY_RULES)

_MENTION = r"(^|[^\pL\pN_])(?:/?[uU]/|/user/|@)[A-Za-z0-9_\\-]{2,}"
# Reddit's editor keeps an empty paragraph as a space of no width.
TEXT_SQL = rf"""trim(regexp_replace(
    regexp_replace(replace(plain, chr(8203), ''), '{_MENTION}', '\1someone', 'g'),
    '[\s\x{{a0}}]{{2,}}|[\t\r\n\f\x{{a0}}]', ' ', 'g'))"""


@dataclass
class RedditRules:
    min_words: int = 2
    max_words: int = 30
    min_turns: int = 2
    min_score: int = 1
    max_chain_words: int = 200
    max_word_length: int = 30
    capitals: int = 5
    repeats: int = 3
    blocked_words: Sequence[str] = ()
    blocked_subreddits: Sequence[str] = ()
    disabled: Sequence[str] = ()

    def __post_init__(self) -> None:
        if unknown := set(self.disabled) - {*COMMENT_RULES, *CHAIN_RULES}:
            raise ValueError(
                f"No rule is named {unknown.pop()!r}. There are: {', '.join(COMMENT_RULES + CHAIN_RULES)}."
            )
        if self.repeats < 2 or not 1 <= self.capitals <= 1000 or not 1 <= self.max_word_length < 1000:
            raise ValueError("repeats must be at least 2; capitals and max_word_length between 1 and 999.")

    @property
    def word_limit(self) -> int | None:
        return None if "too_many_words" in self.disabled else self.max_words

    def conditions(self) -> dict[str, str]:
        """Over the columns `body`, `text`, `words`, `score` and `subreddit`, and the parameters of `parameters`."""
        lower = "string_split(lower(text), ' ')"
        runs = " AND ".join(f"w[i] = w[i + {step}]" for step in range(1, self.repeats))
        any_run = f"list_bool_or(list_transform(w, lambda _, i: {runs}))"
        conditions = {
            "deleted": "text IN ('[deleted]', '[removed]', '[ Removed by Reddit ]')",
            "blocked_subreddit": "list_contains($subreddits, lower(subreddit))",
            "quote": r"regexp_matches(body, '(^|\n)[ \t]*(>|&gt;)($|[^!])')",
            "too_few_words": f"words < {self.min_words:d}",
            "too_many_words": f"words > {self.max_words:d}",
            "url": r"regexp_matches(body, '(?i)https?://|\bwww\.|\]\(')",
            "brackets": r"regexp_matches(text, '[\[\]()]')",
            "capitals": f"regexp_matches(text, '[A-Z]{{{self.capitals:d}}}')",
            "blocked_word": "$words <> '' AND regexp_matches(text, $words)",
            "low_score": f"score < {self.min_score:d}",
            "long_word": f"regexp_matches(text, '[^ ]{{{self.max_word_length + 1:d}}}')",
            "repeated_word": f"list_transform([{lower}], lambda w: {any_run})[1]",
        }
        return {name: f"coalesce({sql}, false) AND {name not in self.disabled}" for name, sql in conditions.items()}

    def parameters(self) -> dict[str, object]:
        quoted = ["".join(c if c.isalnum() else f"\\x{{{ord(c):x}}}" for c in word) for word in self.blocked_words]
        return {
            "words": rf"(?i)(^|[^\pL\pN])({'|'.join(quoted)})($|[^\pL\pN])" if quoted else "",
            "subreddits": [name.lower().lstrip("/").removeprefix("r/") for name in self.blocked_subreddits] or [""],
        }
