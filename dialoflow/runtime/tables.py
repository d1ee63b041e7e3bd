"""Text for a terminal: tables for summaries, and users' text that cannot act as a control code."""

import re
from collections.abc import Sequence
from typing import ReadOnly, TypedDict

# C0 and C1 controls but the tab and the line feed; separators of lines; overrides of direction; lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Interval(TypedDict):
    value: ReadOnly[float | None]
    low: ReadOnly[float | None]
    high: ReadOnly[float | None]


def printable(text: object, one_line: bool = False) -> str:
    r"""`text` with each control code spelled out, such as `\x1b`. `one_line` spells out tabs and line feeds too."""
    shown = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))
    return shown.replace("\n", r"\n").replace("\t", r"\t") if one_line else shown


def with_interval(estimate: Interval, digits: int = 4) -> str:
    if estimate["value"] is None:
        return "undefined"
    interval = "" if estimate["low"] is None else f" [{estimate['low']:.{digits}f}, {estimate['high']:.{digits}f}]"
    return f"{estimate['value']:.{digits}f}{interval}"


def text_table(rows: Sequence[Sequence[object]]) -> str:
    """The cells as they are given, in columns aligned to the left."""
    from tabulate import tabulate

    cells = [[printable(cell, one_line=True) for cell in row] for row in rows]
    return tabulate(cells, tablefmt="plain", disable_numparse=True, preserve_whitespace=True)
