"""Pushshift comment dumps as Arrow tables. The authors' names are never read."""

import io
import json
from collections.abc import Iterator
from typing import Any

import pyarrow
import pyarrow.json

from dialoflow.data.files import READ_ERRORS, open_bytes
from dialoflow.data.options import DialogueError, ReadOptions

_REQUIRED = ("id", "parent_id", "link_id", "body")
_SCHEMA = pyarrow.schema({**dict.fromkeys((*_REQUIRED, "subreddit"), pyarrow.string()), "score": pyarrow.float64()})
_BLOCK_BYTES = 2**26
_PIECE_LINES = 2000


def comment_tables(path: str, options: ReadOptions) -> Iterator[pyarrow.Table]:
    line, rest = 1, b""
    try:
        with open_bytes(path) as stream:
            while block := stream.read(_BLOCK_BYTES):
                whole, newline, rest = (rest + block).rpartition(b"\n")
                if len(rest) > _BLOCK_BYTES:
                    raise DialogueError(f"{path}, line {line}: a line of over {_BLOCK_BYTES:,} bytes is no comment")
                if newline:
                    yield _parse(whole, path, line, options)
                    line += whole.count(b"\n") + 1
    except READ_ERRORS as error:
        raise DialogueError(f"{path}, after line {line - 1}: cannot be read: {error}") from error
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


def _comment(line: bytes) -> dict[str, Any]:
    record = json.loads(line)
    for name in _REQUIRED:
        if not isinstance(record, dict) or not isinstance(record.get(name), str):
            raise ValueError(f"not a comment: it has no text in {name!r}")
        record[name].encode()
    score = None if record.get("score") is None else float(record["score"])
    return {name: record[name] for name in _REQUIRED} | {"subreddit": str(record.get("subreddit")), "score": score}
