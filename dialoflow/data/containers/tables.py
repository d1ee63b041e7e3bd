"""CSV and TSV, and what they share with workbooks: a header above rows of cells."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any

from dialoflow.data.containers.documents import MAX_CHARACTERS
from dialoflow.data.conversations.roles import side_of
from dialoflow.data.options import ReadOptions

type HeaderTest = Callable[[list[str]], bool]
type Rows = Iterator[tuple[int, Any]]  # A line's number, and what it holds or its error.

HEADER_SEARCH_LINES = 30
_QUOTING_SEARCH_LINES = 1000
_WHOLLY_QUOTED = re.compile(r'\s*"(?:[^"]|"")*+"\s*')
_OPENS_A_QUOTE = re.compile(r'"(?:[^"]|"")*+')


def under_header(header: list[str], header_line: int, rows: Rows, advice: str) -> Rows:
    """Rows of cells as records."""
    header = [name.strip() for name in header]
    while header and not header[-1]:
        header.pop()
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        yield header_line, ValueError(f"the header has the column {repeated[0]!r} twice")
    for number, cells in rows:
        if isinstance(cells, ValueError):
            yield number, cells
        elif not any(cell.strip() for cell in cells) or cells == header:
            continue
        elif len(cells) < len(header) or any(cell.strip() for cell in cells[len(header) :]):
            yield number, ValueError(f"{len(cells)} fields under a header of {len(header)}; {advice}")
        else:
            yield number, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def table_records(lines: Iterable[str], header_tests: Sequence[HeaderTest], options: ReadOptions) -> Rows | None:
    """The records below the first line that passes a test, or None. Earlier tests come first."""
    lines = iter(lines)
    head = list(islice(lines, HEADER_SEARCH_LINES))
    for is_header in header_tests:
        for index, line in enumerate(head):
            for separator in ",\t;|":
                header = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
                if is_header(header):
                    above = sum(bool(title.strip(f"{separator} \n")) for title in head[:index])
                    options.left_out["lines above the header"] += above
                    return _records(chain(head[index:], lines), index, separator)
    return None


def _records(lines: Iterator[str], skipped: int, separator: str) -> Rows:
    csv.field_size_limit(MAX_CHARACTERS)
    first = next(lines)
    header = next(csv.reader([first], delimiter=separator, skipinitialspace=True))
    # Unless the header is padded too, space at the start of a cell is indentation.
    is_padded = f"{separator} " in first
    read = _tab_rows if separator == "\t" else _quoted_rows
    rows = read(lines, skipped + 1, separator, is_padded, len(header))
    return under_header(header, skipped + 1, rows, f"quote text with {separator!r}")


def _quoted_rows(lines: Iterator[str], above: int, separator: str, is_padded: bool, width: int) -> Rows:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_padded, strict=True)
    while True:
        number = above + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield number, ValueError(f"a quotation mark is unpaired or not doubled ({error})")
            continue
        if above + reader.line_num > number and _swallowed_a_row(cells, separator, width):
            yield number, ValueError("a quotation mark is unpaired, so that its cell takes in the rows below it")
        else:
            yield number, cells


def _swallowed_a_row(cells: list[str], separator: str, width: int) -> bool:
    inner = (line.split(separator) for cell in cells for line in cell.split("\n")[1:])
    return any(len(row) >= width and row[0] == cells[0] and any(map(side_of, row)) for row in inner)


def _has_stray_quote(line: str, following: str | None, width: int) -> bool:
    """Whether a quotation mark opens a cell of a whole row, and cannot be quoting."""
    if '"' not in line or len(cells := line.rstrip("\n").split("\t")) != width:
        return False
    odd = [cell for cell in cells if cell.startswith('"') and not _WHOLLY_QUOTED.fullmatch(cell)]
    may_go_on = following is not None and following.count("\t") != width - 1
    return bool(odd) and not (may_go_on and odd == cells[-1:] and _OPENS_A_QUOTE.fullmatch(odd[0]))


def _tab_rows(lines: Iterator[str], above: int, separator: str, is_padded: bool, width: int) -> Rows:
    """Some programs quote cells between tabs, and others never do. A stray quotation mark shows the second kind."""
    ahead = deque(islice(lines, _QUOTING_SEARCH_LINES))
    number = above

    def taken() -> Iterator[str]:
        nonlocal number
        while ahead:
            ahead.extend(islice(lines, 1))
            number += 1
            yield ahead.popleft()

    is_literal = any(_has_stray_quote(line, following, width) for line, following in pairwise(ahead))
    for line in (rest := taken()):
        is_literal = is_literal or _has_stray_quote(line, ahead[0] if ahead else None, width)
        if '"' not in line or (is_literal and line.count("\t") == width - 1):
            yield number, line.rstrip("\n").split("\t")
        else:
            yield next(_quoted_rows(chain([line], rest), number - 1, separator, is_padded, width))
