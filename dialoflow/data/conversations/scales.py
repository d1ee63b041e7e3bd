"""The columns that may order a conversation's rows, as numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, time
from itertools import pairwise
from typing import Any, NamedTuple

from dialoflow.data.columns import NO_MESSAGE_TIME, cell_text, name_columns
from dialoflow.data.conversations.times import Moment, looks_like_a_time, seconds_of
from dialoflow.data.options import ReadOptions, Record, plain_name

_DAY = 86_400
_NAMES_A_MOMENT = re.compile(r"stamp|date|sent|creat|start|^ts$")
_CLOCK_OR_EPOCH = re.compile(r"\d\d?:\d\d(:\d\d)?(\s?[AaPp][Mm])?|1[4-9]\d{8}(\d{3}|\.\d+)?")
_NO_MOMENT = re.compile(r"duration|latency|elapsed|length|wait|respon|dauer|phone|user|customer|(id|number|no)$")


class Scale(NamedTuple):
    """A column's values in one conversation, as numbers that grow with time."""

    column: str
    keys: list[float | None]
    moments: Sequence[Moment] = ()  # Empty for turn numbers.

    @property
    def known(self) -> list[float]:
        return [key for key in self.keys if key is not None]

    @property
    def may_be_durations(self) -> bool:
        moments = [moment for moment in self.moments if moment is not None]
        if not moments or _NAMES_A_MOMENT.search(plain_name(self.column)):
            return False
        return float in map(type, moments) or all(isinstance(at, time) and at.hour == 0 for at in moments)

    def steps(self) -> Counter[str]:
        """How often it goes `up` and `down` from row to row, and how often clocks may have been put `back`."""
        moments: list[Any] = [moment for moment in self.moments if moment is not None]
        moments = moments or [None] * len(self.known)
        steps, at_night = Counter[str](), Counter[str]()
        for (one, other), times in zip(pairwise(self.known), pairwise(moments), strict=True):
            if one != other:
                way, is_repeated = "up" if one < other else "down", _in_the_repeated_hour(*times)
                steps["back" if is_repeated and abs(one - other) > 1800 else way] += 1
                at_night[way] += is_repeated
        for way, opposite in (("down", "up"), ("up", "down")):  # One step against all the others.
            if steps[way] == 1 <= steps[opposite] and at_night[way] and not steps["back"]:
                return Counter({opposite: steps[opposite], "back": 1})
        return steps


def _in_the_repeated_hour(one: Moment, other: Moment) -> bool:
    """When summer time ends, an hour of a Sunday night comes twice: 02:59 is followed by 02:00."""
    if not isinstance(one, datetime) or not isinstance(other, datetime) or one.tzinfo or other.tzinfo:
        return False
    is_that_night = one.weekday() == 6 and one.month in (4, 10, 11) and 1 <= one.hour <= 3
    return is_that_night and (one.date(), one.hour) == (other.date(), other.hour)


def keys_of(moments: Sequence[Moment]) -> list[float | None]:
    """Times of day run on past midnight."""
    keys: list[float | None] = []
    last = None
    for moment in moments:
        key = None if moment is None else seconds_of(moment)
        if key is not None and last is not None and isinstance(moment, time):
            key += _DAY * round((last - key) / _DAY) if abs(last - key) > _DAY * 0.75 else 0
        keys.append(key)
        last = last if key is None else key
    return keys


def columns_of_times(sample: Sequence[Record], options: ReadOptions) -> list[str]:
    """Columns whose values are times, whatever they are called."""
    found = []
    columns = name_columns(sample[0] if sample else (), options)
    for name in sample[0] if sample else ():
        is_text = name in (columns.dialogue, columns.text, columns.user, columns.reply, columns.id)
        values = [row[name] for row in sample if row.get(name)]
        if values and not is_text and not NO_MESSAGE_TIME.search(plain_name(name)):
            may_be_bare = not _NO_MOMENT.search(plain_name(name))
            if all(looks_like_a_time(value) or (may_be_bare and _is_bare_time(value)) for value in values):
                found.append(name)
    return found


def _is_bare_time(value: object) -> bool:
    return isinstance(value, str | int | float) and bool(_CLOCK_OR_EPOCH.fullmatch(cell_text(value)))
