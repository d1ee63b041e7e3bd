"""The columns of a log as short texts, to filter and group conversations by."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from dialoflow.data.ratings import lookup

type Row = Mapping[str, object]

LONGEST_VALUE = 200
_NO_COLUMNS = ("id", "messages", "raw_turns", "turn_references", "context_only_turns", "started_at")


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(_as_text, value)))
    if isinstance(value, Mapping | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or value != value else str(value)  # NaN is how data frames write a gap.


def _leaves(row: Row, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in row.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}.")
        elif prefix or name not in _NO_COLUMNS:
            yield f"{prefix}{name}", value


def columns_of(row: Row, by: Sequence[str]) -> dict[str, str]:
    """The values that are not blank. Nested ones are named `metadata.intent`, and those of `by` are never cut."""
    asked = {name.casefold() for name in by}
    texts = {name: _as_text(lookup(row, name)) for name in by}
    for name, value in _leaves(row):
        if name.casefold() not in asked:
            texts[name] = shortened(_as_text(value), LONGEST_VALUE)
    return {name: text for name, text in texts.items() if text.strip()}


def value_counts(rows: Iterator[Mapping[str, str]]) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for name, value in row.items():
            counts[name][value] += 1
    return dict(counts)


def start_of(row: Row) -> int | None:
    """`started_at` in milliseconds since 1970. A time without a zone is taken as UTC, and so shown as written."""
    try:
        moment = datetime.fromisoformat(str(row.get("started_at")))
    except ValueError:  # The page counts the conversations without a time.
        return None
    return round(1000 * (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
