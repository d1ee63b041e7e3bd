from itertools import product

import pytest
from dateutil import parser

from dialoflow.data.conversations.times import Calendar
from dialoflow.data.options import ReadOptions


def or_none(read, *arguments, **named):
    try:
        return read(*arguments, **named)
    except ValueError:
        return None


@pytest.mark.parametrize("order", ["dmy", "mdy"])
def test_a_day_and_a_clock_are_read_as_dateutil_reads_them(order):
    calendar = Calendar(ReadOptions(date_order=order), tuple)
    days = ["3/4/2024", "03-04-1999", "12/31/2024", "31/12/2024", "02/30/2024", "13/13/2024", "0/1/2024"]
    clocks = ["0:00", "00:05:09", "9:30", "12:00:01", "13:15", "23:59:59", "24:00", "7:60", "7:00:60"]
    for parts in product(days, [" ", ", "], clocks, ["", " AM", " PM"]):
        text = "".join(parts)
        expected = or_none(parser.parse, text, dayfirst=order == "dmy")
        assert or_none(calendar.readings, [text]) == (expected and [[expected]]), text
