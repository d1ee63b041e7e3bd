"""Ratings, stored scores and system names in the rows of a log."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from dialoflow.data.options import find_column
from dialoflow.data.records import file_of

# DSTC9's and FED's names come after the plain ones.
USUAL_RATINGS = ("rating", "ratings", "human (overall)", "annotations.Overall")
_MISSING = ("", "na", "nan", "none", "null", "-")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def lookup(row: Mapping[str, Any], path: str) -> Any:
    """The value of a column, or of `column.key`; None if there is none."""
    if (column := find_column(row, path, ())) is not None:
        return row[column]
    head, _, rest = path.partition(".")
    inner = row.get(find_column(row, head, ()) or "") if rest else None
    return lookup(inner, rest) if isinstance(inner, Mapping) else None


def number_in(row: Mapping[str, Any], path: str, left_out: Counter[str]) -> float | None:
    """The number in a column, or the mean of its numbers. Blanks and `N/A` are passed over; other text is an error."""
    value = lookup(row, path)
    numbers = []
    for item in value if isinstance(value, list) else [value]:
        text = str(item).strip().casefold()
        if text in _MISSING or text.startswith("n/a"):
            left_out["N/A ratings"] += item is not None
            continue
        if _THOUSANDS.fullmatch(text):
            raise ValueError(
                f"Dialogue {row.get('id')} of {file_of(row)}: {path} is {item!r}, whose comma may mark decimals or "
                "thousands. Write it with a point."
            )
        try:
            number = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else item)
        except TypeError, ValueError, OverflowError:
            number = math.inf
        if not math.isfinite(number):
            raise ValueError(f"Dialogue {row.get('id')} of {file_of(row)}: {path} is {item!r:.40}, not a number.")
        numbers.append(number)
    return fmean(numbers) if numbers else None


def rating_of(row: Mapping[str, Any], column: str | None, left_out: Counter[str]) -> float | None:
    path = column or next((name for name in USUAL_RATINGS if lookup(row, name) is not None), None)
    return number_in(row, path, left_out) if path else None


def system_of(row: Mapping[str, Any], column: str) -> str:
    name = lookup(row, column)
    if name is None and column != "system":
        raise ValueError(f"Dialogue {row.get('id')} of {file_of(row)} has no {column!r} to name its system.")
    return str((file_of(row) or "all") if name in (None, "") else name)
