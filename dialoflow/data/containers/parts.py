"""A file's parts, each with records of one kind: the file itself, an archive's members or a workbook's sheets."""

import os
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from dialoflow.data.columns import name_columns
from dialoflow.data.containers.documents import document_records, parse_json
from dialoflow.data.containers.hub import hub_records
from dialoflow.data.containers.tables import HEADER_SEARCH_LINES, HeaderTest, Rows, table_records
from dialoflow.data.containers.text import END_OF_TURN, has_speakers, text_records
from dialoflow.data.containers.workbooks import sheet_records, table_sheets
from dialoflow.data.files import FILE_TYPES, dialogue_files, file_type, natural_order, stream_lines, text_lines
from dialoflow.data.formats import is_record
from dialoflow.data.options import DialogueError, ReadOptions, Records

type Part = Callable[[ReadOptions], Records]  # Reads from the start, at each call.

_NO_HEADER = (
    "no header with a speaker and a text, or a question and an answer{}; "
    "name them with --speaker-column and --text-column, or --user-column and --reply-column"
)
# DailyDialog keeps its labels beside the text.
_ASIDE = re.compile(r"(^|/)(\.|__MACOSX|readme|dialogues_(act|emotion|topic))|/$", re.IGNORECASE)


def parts_of(path: str, options: ReadOptions) -> Iterator[Part]:
    kind = file_type(path)
    if not os.path.exists(path):
        yield partial(hub_records, path)
    elif kind == ".parquet":
        yield lambda _: _parquet_records(path)
    elif kind == ".zip":
        yield from _members(path, options)
    elif kind == ".xlsx":
        if not (sheets := table_sheets(path, _header_tests(options), options)):
            raise DialogueError(f"{path}: {_NO_HEADER.format(' on any sheet')}")
        yield from (partial(sheet_records, path, title, index, len(sheets) > 1) for title, index in sheets.items())
    else:
        yield lambda options: _line_records(path, text_lines(path), options)


def _header_tests(options: ReadOptions) -> list[HeaderTest]:
    def names_both_sides(cells: list[str]) -> bool:
        columns = name_columns(cells, options)
        return bool((columns.speaker and columns.text) or (columns.user and columns.reply))

    def names_a_dialogue(cells: list[str]) -> bool:
        is_wide = sum(map(bool, cells)) > 1
        return is_wide and bool(name_columns(cells, options).dialogue or name_columns(cells, options).text)

    def names_rasa_events(cells: list[str]) -> bool:
        return {"sender_id", "type_name", "data"} <= set(cells)

    return [names_both_sides, names_rasa_events, names_a_dialogue]


def _parquet_records(path: str) -> Records:
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(1024)
        rows = chain.from_iterable(batch.to_pylist(maps_as_pydicts="lossy") for batch in batches)
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except pyarrow.ArrowException as error:
        raise OSError(error) from error


def _members(path: str, options: ReadOptions) -> Iterator[Part]:
    def read(member: str, options: ReadOptions) -> Records:
        name = f"{path}/{member}"
        return _line_records(name, stream_lines(name, archive.open(member)), options)

    with zipfile.ZipFile(path) as archive:
        members = [member for member in sorted(archive.namelist(), key=natural_order) if not _ASIDE.search(member)]
        for member in dialogue_files(members, options):
            if Path(member.lower()).suffix in set(FILE_TYPES) - {".zip", ".parquet", ".xlsx"}:
                yield partial(read, member)
            else:
                options.left_out["files of other types"] += 1


def _line_records(name: str, rest: Iterator[str], options: ReadOptions) -> Records:
    head = list(islice(rest, HEADER_SEARCH_LINES))
    lines = chain(head, rest)
    if not (filled := [line.strip() for line in head if line.strip()]) and len(head) < HEADER_SEARCH_LINES:
        return
    first, kind = (filled or [""])[0], file_type(name)
    if kind in (".txt", *([] if kind in FILE_TYPES else [kind])) and re.match(r'\{\s*("|$)|\[\s*([\[{"]|$)', first):
        kind = ".json"
    is_document = len(filled) == 1 or isinstance(parse_json(first), ValueError) if kind == ".json" else False
    records: Rows | None
    if is_document or (kind in (".jsonl", ".ndjson") and first in ("[", "{")):
        yield from document_records(name, lines, partial(is_record, options=options.uncounted()))
        return
    if kind in (".json", ".jsonl", ".ndjson"):
        records = ((number, parse_json(line)) for number, line in enumerate(lines, 1) if line.strip())
    else:
        records = _table(kind, head, rest, options)
    if records is None and (kind == ".csv" or (kind == ".tsv" and not _is_text(head))):
        raise DialogueError(f"{name}, line 1: {_NO_HEADER.format(f' in {first[:80]!r}')}")
    numbered: Iterator[tuple[int, Any]] = records or text_records(lines, options)
    yield from ((f"{name}, line {number}", record) for number, record in numbered)


def _table(kind: str, head: list[str], rest: Iterator[str], options: ReadOptions) -> Rows | None:
    tests = _header_tests(options)
    if kind not in (".csv", ".tsv"):  # A message of a transcript may hold a table.
        above_speakers = next((index for index, line in enumerate(head) if has_speakers([line], ":")), len(head))
        if table_records(head[:above_speakers], tests := tests[:1], options.uncounted()) is None:
            return None
    elif table_records(head, tests, options.uncounted()) is None:
        return None
    return table_records(chain(head, rest), tests, options)


def _is_text(head: list[str]) -> bool:
    return any(END_OF_TURN in line for line in head) or has_speakers(head)
