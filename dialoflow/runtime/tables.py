"""Plain-text tables for summaries."""

from collections.abc import Mapping, Sequence
from typing import Any


def with_interval(estimate: Mapping[str, Any], digits: int = 4) -> str:
    if estimate["value"] is None:
        return "undefined"
    interval = "" if estimate["low"] is None else f" [{estimate['low']:.{digits}f}, {estimate['high']:.{digits}f}]"
    return f"{estimate['value']:.{digits}f}{interval}"


def text_table(rows: Sequence[Sequence[object]]) -> str:
    # Names come from logs, which must not send escape codes to a terminal.
    cells = [["".join(c if c.isprintable() else "?" for c in str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells)
