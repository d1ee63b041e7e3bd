"""Pushshift comment dumps as Arrow tables. The authors' names are never read."""

import io
import json
import os
from collections.abc import Iterator
from typing import cast

import pyarrow
import pyarrow.json

from dialoflow.data.files import READ_ERRORS, open_bytes
from dialoflow.data.options import DialogueError, ReadOptions

TRUNCATED = "truncated dumps"
_REQUIRED = ("id", "parent_id", "link_id", "body")
_SCHEMA = pyarrow.schema({**dict.fromkeys((*_REQUIRED, "subreddit"), pyarrow.string()), "score": pyarrow.float64()})
_BLOCK_BYTES = 2**26
_PIECE_BYTES = 2**20
_PIECE_LINES = 2000


def _blocks(path: str) -> Iterator[bytes]:
    """The file's content. Of a truncated one, all that it holds comes before the `EOFError`."""
    block = bytearray()
    with cast(io.BufferedIOBase, open_bytes(path)) as stream:
        try:
            while piece := stream.read1(_PIECE_BYTES):  # `read` would lose what it had gathered to the error.
                block += piece
                if len(block) >= _BLOCK_BYTES:
                    yield bytes(block)
                    block.clear()
        except EOFError:
            yield bytes(block)
            raise
        # bz2 and lzma take a later stream with a damaged start for the end of the file.
        if os.lseek(stream.fileno(), 0, os.SEEK_CUR) < os.path.getsize(path):
            raise OSError("one of its compressed streams is damaged")
    yield bytes(block)


def comment_tables(path: str, options: ReadOptions) -> Iterator[pyarrow.Table]:
    line, rest = 1, b""
    try:
        for block in _blocks(path):
            whole, newline, rest = (rest + block).rpartition(b"\n")
            if len(rest) > _BLOCK_BYTES:
                raise DialogueError(f"{path}, line {line}: a line of over {_BLOCK_BYTES:,} bytes is no comment")
            if newline:
                yield _parse(whole, path, line, options)
                line += whole.count(b"\n") + 1
    except EOFError:
        options.reject(f"{path}, line {line}", "the file is truncated here, as by a download that stopped")
        options.left_out[TRUNCATED] += 1
        return
    except READ_ERRORS as error:
        if isinstance(error, OSError) and error.errno:  # The system's error, and not a decompressor's.
            raise DialogueError(f"{path}: cannot be read: {error.strerror}") from error
        raise DialogueError(f"{path} is corrupt after line {line - 1:,} ({error}). Get the file again.") from error
    if rest.strip():
        yield _parse(rest, path, line, options)


def _parse(block: bytes, path: str, first_line: int, options: ReadOptions) -> pyarrow.Table:
    """Arrow parses a block at once. Only a piece that it rejects is gone through line by line."""
    settings = pyarrow.json.ParseOptions(explicit_schema=_SCHEMA, unexpected_field_behavior="ignore")
    try:
        table = pyarrow.json.read_json(io.BytesIO(block), parse_options=settings)
        table.validate(full=True)
        if not any(table[name].null_count for name in _REQUIRED):
            return table
    except pyarrow.ArrowException:
        pass
    lines = block.split(b"\n")
    if len(lines) > _PIECE_LINES:
        return pyarrow.concat_tables(
            _parse(b"\n".join(lines[start : start + _PIECE_LINES]), path, first_line + start, options)
            for start in range(0, len(lines), _PIECE_LINES)
        )
    comments = []
    for number, line in enumerate(lines, first_line):
        try:
            comments += [_comment(line)] if line.strip() else []
        except (ValueError, TypeError, RecursionError) as error:
            cause = f"not valid JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
            options.reject(f"{path}, line {number}", cause)
    return pyarrow.Table.from_pylist(comments, _SCHEMA)


def _comment(line: bytes) -> dict[str, str | float | None]:
    record = json.loads(line)
    for name in _REQUIRED:
        if not isinstance(record, dict) or not isinstance(record.get(name), str):
            raise ValueError(f"not a comment: it has no text in {name!r}")
        record[name].encode()
    score = None if record.get("score") is None else float(record["score"])
    return {name: record[name] for name in _REQUIRED} | {"subreddit": str(record.get("subreddit")), "score": score}
