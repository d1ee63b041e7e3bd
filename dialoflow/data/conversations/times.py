"""Dates and times as logs write them."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, cached_property, lru_cache
from typing import Any, cast

from dialoflow.data.options import ReadOptions

type Moment = datetime | time | float | None  # A number is no date: an offset, or a duration.

_LOOKS_LIKE_A_TIME = re.compile(r"(?=.*\d\d?:\d\d).{0,12}(\d{1,4}[-./]\d\d?[-./]\d{1,4}|\w+\.? \w+\.?,? \d{4}).{0,40}")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NUMERIC_DATE = re.compile(r"(?<![\d./:-])(\d\d?)([-./]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s?([ap]\.?m\.?)?", re.IGNORECASE)
_DAY_AND_CLOCK = re.compile(
    r"(?P<day>[0-9]{1,2}([-./])[0-9]{1,2}\2(?:19|20)[0-9]{2}),? "
    r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}))?(?: (?P<half>[AP])M)?"
)
_NO_YEAR = datetime(1904, 1, 1)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = (36_526, 54_789)  # 2000 to 2050
_ZONE_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "BST": 1}
_ZONE_HOURS |= {
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "MEZ": 1,
    "MESZ": 2,
    "EET": 2,
    "EEST": 3,
    "AEST": 10,
    "AEDT": 11,
}
# German, French, Spanish, Italian, Portuguese and Dutch, beside dateutil's English.
_MONTHS = (
    "januar janvier janv enero ene gennaio janeiro januari",
    "februar février févr febrero febbraio fevereiro februari",
    "märz mär mrz mars marzo março maart",
    "avril avr abril abr aprile",
    "mai mayo maggio maio mei",
    "juni juin junio giugno junho",
    "juli juillet juil julio luglio julho",
    "août agosto augustus",
    "septembre septiembre settembre setembro",
    "oktober okt octobre octubre ottobre outubro",
    "novembre noviembre novembro",
    "dezember dez décembre déc diciembre dic dicembre dezembro",
)
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\s*[(\[][^)\]]*[)\]]$|\bUhr\b|日", " "),
        (r"(GMT|UTC) ?(?=[-+]\d)", ""),  # dateutil takes GMT+1 as POSIX does, for an hour behind.
        (r"[年月]", "-"),
        (r"(?<=\d)\.(?= [^\W\d])", ""),
        (r"(?<= )(\d\d?)[.h](\d\d)(?:\.(\d\d))?$", lambda match: ":".join(filter(None, match.groups()))),
    )
]


def looks_like_a_time(value: object) -> bool:
    return isinstance(value, datetime) or (isinstance(value, str) and bool(_LOOKS_LIKE_A_TIME.fullmatch(value[:99])))


def as_number(value: object) -> float | None:
    text = str(value).strip()
    number = float(text.replace(",", ".")) if len(text) < 40 and _NUMBER.fullmatch(text) else math.nan
    return number if math.isfinite(number) else None


def seconds_of(moment: datetime | time | float) -> float:
    """A time without a zone counts as UTC, so that the machine's zone changes nothing."""
    if isinstance(moment, datetime):
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if isinstance(moment, time):
        return moment.hour * 3600 + moment.minute * 60 + moment.second + moment.microsecond / 1e6
    return moment


@cache
def _parser() -> Any:
    from dateutil import parser

    class Words(parser.parserinfo):
        JUMP = [*parser.parserinfo.JUMP, "de", "à", "um", "om", "alle", "às"]
        MONTHS: list[Any] = [
            (*english, *others.split()) for english, others in zip(parser.parserinfo.MONTHS, _MONTHS, strict=True)
        ]

    return parser.parser(Words())


def _zone(name: str | None, offset: int | None) -> int | None:
    return _ZONE_HOURS[name] * 3600 if offset is None and name in _ZONE_HOURS else offset


def _day_first(text: object) -> bool | None:
    """What a date such as 14/03/2024 says of its own order. No country writes month.day.year."""
    match = _NUMERIC_DATE.search(text[:99]) if isinstance(text, str) else None
    if match and (int(match[1]) > 12 or int(match[3]) > 12 or match[2] == "."):
        return int(match[3]) <= 12
    return None


def _is_ambiguous(text: object) -> bool:
    match = _NUMERIC_DATE.search(text[:99]) if isinstance(text, str) else None
    return match is not None and int(match[1]) != int(match[3]) and _day_first(text) is None


@lru_cache(maxsize=4096)
def _parse(text: str, day_first: bool) -> Moment:
    if text.lower() in ("", "null", "none", "nan", "nat", "n/a", "-"):
        return None
    if re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?", text):
        return datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}")
    if (number := as_number(text)) is not None:
        if number < 1e8:
            return number
        while number > 1e11:  # From milliseconds, microseconds or nanoseconds.
            number /= 1000
        return datetime.fromtimestamp(number, UTC)
    if duration := re.fullmatch(r"([\d.,]+) ?(ms|s|sec|seconds?)", text):
        return None if (number := as_number(duration[1])) is None else number / (1000 if duration[2] == "ms" else 1)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if (usual := _DAY_AND_CLOCK.fullmatch(text)) and not (usual["half"] and int(usual["hour"]) > 12):
        # dateutil takes longer than all the rest of a row, so it reads each day once.
        hour, minute, second = (int(usual[part] or 0) for part in ("hour", "minute", "second"))
        clock = time(hour % 12 + 12 * (usual["half"] == "P") if usual["half"] else hour, minute, second)
        return datetime.combine(cast(datetime, _parse(usual["day"], day_first)), clock)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    is_numeric = _NUMERIC_DATE.search(text) is not None
    moment = _parser().parse(text, _NO_YEAR, tzinfos=_zone, dayfirst=day_first and is_numeric)
    return moment.time() if _CLOCK.fullmatch(text) else moment


def _moment(value: object, day_first: bool) -> Moment:
    if value is None or isinstance(value, datetime | time):
        return value
    if isinstance(value, dict) and len(value) == 1:  # MongoDB's {"$date": ...}
        return _moment(next(iter(value.values())), day_first)
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    try:
        if len(text) > 99:
            raise ValueError
        moment = _parse(text, day_first if (own := _day_first(text)) is None else own)
        if isinstance(moment, datetime):
            moment.utcoffset()  # dateutil lets an offset of over a day pass.
        return moment
    except ValueError, ArithmeticError:
        raise ValueError(f"{text[:40]!r} is no date or time that is known") from None


class Calendar:
    """Reads the times of one file. `all_values` gives them all, should a date leave day and month open."""

    def __init__(self, options: ReadOptions, all_values: Callable[[], Iterable[object]]) -> None:
        self.options, self.all_values = options, all_values

    @cached_property
    def day_first(self) -> bool | None:
        if self.options.date_order:
            return self.options.date_order == "dmy"
        orders = set(map(_day_first, self.all_values())) - {None}
        return orders.pop() if len(orders) == 1 else None

    def readings(self, values: Sequence[object]) -> list[list[Moment]]:
        """The moments; twice, if the file does not say whether the day or the month comes first."""
        if not any(map(_is_ambiguous, values)):
            return [_from_spreadsheet([_moment(value, False) for value in values])]
        orders = [False, True] if self.day_first is None else [self.day_first]
        return [[_moment(value, day_first) for value in values] for day_first in orders]

    def iso(self, value: object) -> str | None:
        """ISO 8601, if the value says its date."""
        try:
            (moment,), *others = self.readings([value])
        except ValueError:
            return None
        if others:
            self.options.left_out["start times whose day and month may be swapped (--date-order)"] += 1
        is_dated = isinstance(moment, datetime) and moment.year != _NO_YEAR.year and not others
        return moment.isoformat() if is_dated and isinstance(moment, datetime) else None


def _from_spreadsheet(moments: list[Moment]) -> list[Moment]:
    """Spreadsheets count days from 1899. Such numbers lie close together, which durations do not."""
    days = [moment for moment in moments if isinstance(moment, float)]
    if not days or min(days) < _SPREADSHEET_DAYS[0] or max(days) > min(_SPREADSHEET_DAYS[1], min(days) + 30):
        return moments
    return [
        _SPREADSHEET_EPOCH + timedelta(seconds=round(moment * 86_400, 3)) if isinstance(moment, float) else moment
        for moment in moments
    ]
