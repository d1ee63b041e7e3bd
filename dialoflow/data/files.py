"""Find files, and read their bytes and lines."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from dialoflow.data.containers.documents import MAX_CHARACTERS, parse_json
from dialoflow.data.containers.tables import table_records
from dialoflow.data.options import DialogueError, ReadOptions, Records
from dialoflow.data.own_outputs import is_own_output

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

FILE_TYPES = (".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".tsv", ".xlsx", ".txt", ".zip")
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, zstd.ZstdError)
_COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),  # Pushshift's 2 GiB window
}


def file_type(path: str) -> str:
    name = Path(path.lower())
    return name.with_suffix("").suffix if name.suffix in _COMPRESSIONS else name.suffix


def short_name(path: str) -> str:
    """A file's name without its type and compression."""
    name = Path(path)
    name = name.with_suffix("") if name.suffix.lower() in _COMPRESSIONS else name
    return name.stem if name.suffix.lower() in FILE_TYPES else name.name


def natural_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def dialogue_files(files: list[str], options: ReadOptions) -> list[str]:
    """Those of a folder's or an archive's files that may hold dialogues."""
    matches = [file for file in files if file_type(file) in FILE_TYPES]
    names = {os.path.basename(file) for file in files}
    if names & {"user.json", "users.json", "chat.html"}:  # An account's export, with its settings and uploads.
        matches = [file for file in matches if re.search(r"conversations(-\d+)?\.json$", file)] or matches
        matches = [file for file in matches if not file.endswith("shared_conversations.json")]
    options.left_out["files of other types"] += len(files) - len(matches)
    return matches


def expand(source: Source, options: ReadOptions) -> list[str]:
    """Files for each file, folder and glob. Anything else stays, as the name of a Hub data set."""
    found: dict[str, None] = {}
    for entry in [os.fspath(item) for item in ([source] if isinstance(source, str | os.PathLike) else source)]:
        if os.path.isdir(entry):
            # `~$` opens the name of Excel's lock on a workbook.
            files = glob.glob(os.path.join(glob.escape(entry), "**", "[!_~]*"), recursive=True)
            matches = dialogue_files([file for file in files if os.path.isfile(file)], options)
        elif os.path.isfile(entry):
            matches = [entry]
        elif os.path.exists(entry):
            raise DialogueError(f"{entry}: not a plain file; save the input to one")
        elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", entry) and not (
            file_type(entry) in FILE_TYPES or os.path.isdir(os.path.dirname(entry))
        ):
            matches = [entry]
        else:
            matches = [file for file in glob.glob(entry, recursive=True) if os.path.isfile(file)]
        if not matches:
            raise DialogueError(f"{entry}: no such file, or no dialogue file ({', '.join(FILE_TYPES)}) there")
        found |= dict.fromkeys(sorted(matches, key=natural_order))
    kept = [file for file in found if not is_own_output(file)] or list(found)
    options.left_out["outputs of dialoflow"] += len(found) - len(kept)
    return kept


def open_bytes(path: str) -> IO[bytes]:
    """A file's bytes, decompressed as its name says."""
    return _COMPRESSIONS.get(Path(path).suffix.lower(), open)(path, "rb")


@contextmanager
def naming_errors(path: str) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise DialogueError(f"{path}: cannot be read: {error}") from error


def stream_lines(name: str, stream: IO[bytes]) -> Iterator[str]:
    number = 0
    try:
        with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
            while line := text.readline(MAX_CHARACTERS):
                number += 1
                if len(line) == MAX_CHARACTERS:
                    raise DialogueError(f"{name}, line {number}: over {MAX_CHARACTERS:,} characters; use JSON Lines")
                yield line
    except UnicodeDecodeError as error:
        number += 1 + error.object[: error.start].count(b"\n")
        raise DialogueError(f"{name}, line {number}: not UTF-8; save the file as UTF-8") from error


def text_lines(path: str) -> Iterator[str]:
    with naming_errors(path):
        yield from stream_lines(path, open_bytes(path))


def json_lines(path: str) -> Records:
    """(where, record) for each line of a JSON Lines file, whatever its name. A bad line's record is its error."""
    for number, line in enumerate(text_lines(path), 1):
        if line.strip():
            yield f"{path}, line {number}", parse_json(line)


def table_rows(path: str, is_header: Callable[[list[str]], bool], options: ReadOptions) -> Records:
    """(where, row) for each row of a CSV or TSV file that holds no dialogues."""
    if (records := table_records(text_lines(path), [is_header], options)) is None:
        raise ValueError(f"{path}: the header is missing, or lacks a column.")
    for number, row in records:
        if isinstance(row, ValueError):
            raise ValueError(f"{path}, line {number}: {row}")
        yield f"{path}, line {number}", row
