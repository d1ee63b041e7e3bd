"""Find files, and read their records, whatever these hold."""

import bz2
import csv
import glob
import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from dialoflow.data.columns import is_message, name_columns
from dialoflow.data.hub import hub_records
from dialoflow.data.options import DialogueError, ReadOptions
from dialoflow.data.text_formats import END_OF_TURN, text_records

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

MAX_LINE_CHARACTERS = 2**28  # A JSON document counts as one line: it is read whole.
_COMPRESSIONS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),  # Pushshift's 2 GiB window
}
_FORMATS = (".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".tsv", ".txt", ".zip")
_HEADER_SEARCH_LINES = 30


def _format(path: str) -> str:
    name = Path(path.lower())
    return name.with_suffix("").suffix if name.suffix in _COMPRESSIONS else name.suffix


def short_name(path: str) -> str:
    """A file's name without its format and compression."""
    name = Path(path)
    name = name.with_suffix("") if name.suffix.lower() in _COMPRESSIONS else name
    return name.stem if name.suffix.lower() in _FORMATS else name.name


def _natural_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def expand(source: Source, options: ReadOptions) -> list[str]:
    """Files for each file, folder and glob. Anything else stays, as the name of a Hub data set."""
    found: list[str] = []
    for entry in [os.fspath(item) for item in ([source] if isinstance(source, str | os.PathLike) else source)]:
        if os.path.isdir(entry):
            files = glob.glob(os.path.join(glob.escape(entry), "**", "[!_]*"), recursive=True)
            files = [file for file in files if os.path.isfile(file)]
            matches = [file for file in files if _format(file) in _FORMATS]
            options.left_out["files of other types"] += len(files) - len(matches)
        elif os.path.isfile(entry):
            matches = [entry]
        elif os.path.exists(entry):
            raise DialogueError(f"{entry}: not a plain file; save the input to one")
        elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", entry) and not (
            _format(entry) in _FORMATS or os.path.isdir(os.path.dirname(entry))
        ):
            matches = [entry]
        else:
            matches = [file for file in glob.glob(entry, recursive=True) if os.path.isfile(file)]
        if not matches:
            raise DialogueError(f"{entry}: no such file, or no dialogue file ({', '.join(_FORMATS)}) there")
        found += sorted(matches, key=_natural_order)
    return list(dict.fromkeys(found))


def open_bytes(path: str) -> IO[bytes]:
    """A file's bytes, decompressed as its name says."""
    return _COMPRESSIONS.get(Path(path).suffix.lower(), open)(path, "rb")


READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, zstd.ZstdError)


def read_records(path: str, options: ReadOptions) -> Iterator[tuple[str, Any]]:
    """(where, record) for each record of a file or Hub data set. A record that cannot be parsed is its error."""
    try:
        if not os.path.exists(path):
            yield from hub_records(path, options)
        elif _format(path) == ".parquet":
            yield from _parquet_records(path)
        elif _format(path) == ".zip":
            yield from _zip_records(path, options)
        else:
            with open_bytes(path) as stream:
                yield from _stream_records(path, stream, options)
    except READ_ERRORS as error:
        raise DialogueError(f"{path}: cannot be read: {error}") from error


def text_lines(path: str) -> Iterator[str]:
    try:
        with open_bytes(path) as stream:
            yield from _lines(path, stream)
    except READ_ERRORS as error:
        raise DialogueError(f"{path}: cannot be read: {error}") from error


def json_lines(path: str) -> Iterator[tuple[str, Any]]:
    """(where, record) for each line of a JSON Lines file, whatever its name. A bad line's record is its error."""
    for number, line in enumerate(text_lines(path), 1):
        if line.strip():
            yield f"{path}, line {number}", _parse_json(line)


def _parquet_records(path: str) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(1024)
        for number, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
            yield f"{path}, row {number}", row
    except pyarrow.ArrowException as error:
        raise OSError(error) from error


def _zip_records(path: str, options: ReadOptions) -> Iterator[tuple[str, Any]]:
    with zipfile.ZipFile(path) as archive:
        for member in sorted(archive.namelist(), key=_natural_order):
            # DailyDialog keeps its labels beside the text.
            is_aside = re.search(r"(^|/)(\.|__MACOSX|readme|dialogues_(act|emotion|topic))", member, re.IGNORECASE)
            if is_aside or member.endswith("/"):
                continue
            if Path(member.lower()).suffix not in set(_FORMATS) - {".zip", ".parquet"}:
                options.left_out["files of other types"] += 1
                continue
            with archive.open(member) as stream:
                yield from _stream_records(f"{path}/{member}", stream, options)


def _lines(name: str, stream: IO[bytes]) -> Iterator[str]:
    text = io.TextIOWrapper(stream, encoding="utf-8-sig")
    number = 0
    try:
        while line := text.readline(MAX_LINE_CHARACTERS):
            number += 1
            if len(line) == MAX_LINE_CHARACTERS:
                raise DialogueError(f"{name}, line {number}: over {MAX_LINE_CHARACTERS:,} characters; use JSON Lines")
            yield line
    except UnicodeDecodeError as error:
        number += 1 + error.object[: error.start].count(b"\n")
        raise DialogueError(f"{name}, line {number}: not UTF-8; save the file as UTF-8") from error


def _stream_records(name: str, stream: IO[bytes], options: ReadOptions) -> Iterator[tuple[str, Any]]:
    rest = _lines(name, stream)
    head = list(islice(rest, _HEADER_SEARCH_LINES))
    lines = chain(head, rest)
    filled = [line.strip() for line in head if line.strip()]
    kind = _format(name)
    if kind not in _FORMATS and filled and filled[0][0] in "[{":
        kind = ".json"
    if kind == ".json" and filled and (len(filled) == 1 or isinstance(_parse_json(filled[0]), ValueError)):
        yield from _document_records(name, lines, options)
        return
    records: Iterator[tuple[int, Any]]
    if kind in (".json", ".jsonl", ".ndjson"):
        records = ((number, _parse_json(line)) for number, line in enumerate(lines, 1) if line.strip())
    elif header := _find_header(head, options, whole_dialogues=kind in (".csv", ".tsv")):
        records = _table_records(lines, *header, options)
    elif filled and (kind == ".csv" or (kind == ".tsv" and not any(END_OF_TURN in line for line in head))):
        raise DialogueError(
            f"{name}, line 1: no header with a conversation id, a speaker and a text in {filled[0][:80]!r}; "
            "name them with --id-column, --speaker-column and --text-column"
        )
    else:
        records = text_records(lines, options)
    yield from ((f"{name}, line {number}", record) for number, record in records)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        return ValueError(f"not valid JSON ({error.msg} at {line}column {error.colno})")
    except (RecursionError, ValueError) as error:
        return ValueError(f"JSON beyond the parser's limits ({error})")


def _document_records(name: str, lines: Iterator[str], options: ReadOptions) -> Iterator[tuple[str, Any]]:
    text = io.StringIO()
    for line in lines:
        if text.tell() + text.write(line) > MAX_LINE_CHARACTERS:
            raise DialogueError(f"{name}: a JSON document of over {MAX_LINE_CHARACTERS:,} characters; use JSON Lines")
    document = _parse_json(text.getvalue())
    if isinstance(document, ValueError):
        raise DialogueError(f"{name}: {document}")

    def is_dialogue(value: Any) -> bool:
        turn = value[0] if isinstance(value, list) and value else None
        if isinstance(turn, dict):
            columns = name_columns(turn, options)
            has_text = isinstance(turn.get(columns.text), str) and not columns.id
            return has_text or (is_message(turn, options) and columns.id in (None, "id"))
        return isinstance(turn, str)

    if isinstance(document, dict):
        column = name_columns(document, options).dialogue
        lists = [value for value in document.values() if isinstance(value, list)]
        if column and (isinstance(document[column], str) or is_dialogue(document[column])):
            document = [document]
        elif len(lists) == 1 and not is_dialogue(lists[0]):  # {"data": [...]}
            document = lists[0]
        else:  # {id: dialogue, ...}
            for key, value in document.items():
                record = value if isinstance(value, dict) else {"messages": value}
                yield f"{name}, key {key!r}", {"id": key, **record}
            return
    elif not isinstance(document, list) or (is_dialogue(document) and not _are_transcripts(document)):
        document = [document]
    yield from ((f"{name}, record {number}", record) for number, record in enumerate(document, 1))


def _are_transcripts(items: list[Any]) -> bool:
    return all(isinstance(item, str) and re.search(r"__eou__|\n(User|System):", item) for item in items)


def _find_header(head: list[str], options: ReadOptions, whole_dialogues: bool) -> tuple[int, str] | None:
    """The header's index and separator: the first line that names the needed columns."""

    def names_a_message(cells: list[str]) -> bool:
        columns = name_columns(cells, options)
        return bool(columns.speaker and columns.text)

    def names_a_dialogue(cells: list[str]) -> bool:
        return whole_dialogues and len(cells) > 1 and bool(name_columns(cells, options).dialogue)

    return _first_header(head, names_a_message) or _first_header(head, names_a_dialogue)


def _first_header(head: list[str], is_header: Callable[[list[str]], bool]) -> tuple[int, str] | None:
    for index, line in enumerate(head):
        for separator in ",\t;|":
            if is_header(next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])):
                return index, separator
    return None


def table_rows(path: str, is_header: Callable[[list[str]], bool], options: ReadOptions) -> Iterator[tuple[str, Any]]:
    """(where, row) for each row of a CSV or TSV file that holds no dialogues."""
    lines = text_lines(path)
    head = list(islice(lines, _HEADER_SEARCH_LINES))
    if (header := _first_header(head, is_header)) is None:
        raise ValueError(f"{path}: the header is missing, or lacks a column.")
    for number, row in _table_records(chain(head, lines), *header, options):
        if isinstance(row, ValueError):
            raise ValueError(f"{path}, line {number}: {row}")
        yield f"{path}, line {number}", row


def _table_records(
    lines: Iterator[str], skipped: int, separator: str, options: ReadOptions
) -> Iterator[tuple[int, Any]]:
    options.left_out["lines above the header"] += sum(
        bool(line.strip(f"{separator} \n")) for line in islice(lines, skipped)
    )
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    header = [name.strip() for name in next(reader)]
    while header and not header[-1]:
        header.pop()
    if repeated := [name for name in header if name and header.count(name) > 1]:
        yield skipped + 1, ValueError(f"the header has the column {repeated[0]!r} twice")
    while True:
        number = skipped + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield number, ValueError(f"a quotation mark is unpaired or not doubled ({error})")
            continue
        if not any(cell.strip() for cell in cells) or cells == header:
            continue
        if len(cells) < len(header) or any(cell.strip() for cell in cells[len(header) :]):
            yield (
                number,
                ValueError(f"{len(cells)} fields under a header of {len(header)}; quote text with {separator!r}"),
            )
        else:
            yield number, {name: cell for name, cell in zip(header, cells, strict=False) if name}
