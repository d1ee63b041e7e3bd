"""The sheets of an Excel workbook."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import date, time
from itertools import chain, islice
from typing import Any

from dialoflow.data.containers.tables import HEADER_SEARCH_LINES, HeaderTest, under_header
from dialoflow.data.options import DialogueError, ReadOptions, Records

MAX_UNPACKED_BYTES = 2**30  # The texts of a workbook are held in memory.


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise DialogueError(f"{path}: over {MAX_UNPACKED_BYTES:,} bytes when unpacked; save it as CSV")
    try:
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which are not read.
            workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(workbook):
            yield workbook
    except (KeyError, SyntaxError, TypeError, ValueError) as error:  # A part is missing, or its XML is broken.
        raise DialogueError(f"{path}: cannot be read as a workbook: {error}") from error


def _text(value: object) -> str:
    """A cell as a CSV file would have it, so that both are read alike."""
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return unescape(value) if "_x" in value else value
    return "" if value is None else value.isoformat() if isinstance(value, date | time) else str(value)


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    return ([_text(value) for value in row] for row in sheet.iter_rows(values_only=True))


def table_sheets(path: str, header_tests: Sequence[HeaderTest], options: ReadOptions) -> dict[str, int]:
    """The index of the header of each visible sheet that has one."""
    with _opened(path) as workbook:
        shown = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        heads = {sheet.title: list(islice(_rows(sheet), HEADER_SEARCH_LINES)) for sheet in shown}
        count = len(workbook.worksheets)
    for is_header in header_tests:
        found = {title: [index for index, row in enumerate(head) if is_header(row)] for title, head in heads.items()}
        if sheets := {title: indices[0] for title, indices in found.items() if indices}:
            options.left_out["sheets that are hidden or hold no dialogues"] += count - len(sheets)
            return sheets
    return {}


def sheet_records(path: str, title: str, header_index: int, is_named: bool, options: ReadOptions) -> Records:
    with _opened(path) as workbook:
        rows = _rows(workbook[title])
        options.left_out["lines above the header"] += sum(map(any, islice(rows, header_index)))
        header = next(rows)
        padded = (list(chain(row, [""] * (len(header) - len(row)))) for row in rows)
        numbered = enumerate(padded, header_index + 2)
        for number, record in under_header(header, header_index + 1, numbered, "give the column a name"):
            if is_named and isinstance(record, dict):
                record.setdefault("sheet", title)
            yield f"{path}, sheet {title!r}, row {number}", record
