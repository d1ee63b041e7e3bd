"""JSON: lines, whole documents, and JSON within a cell."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dialoflow.data.options import DialogueError, Records

MAX_CHARACTERS = 2**28  # Of a line, a cell or a document, each of which is read whole.
MAX_NESTING = 100
_TOO_DEEP = f"JSON beyond the limit of {MAX_NESTING} levels of nesting"
_SPACE = re.compile(r"\s*")


def _within_nesting(value: Any, text: str) -> Any:
    if text.count("{") + text.count("[") <= MAX_NESTING:
        return value
    level = [[value]]
    for _ in range(MAX_NESTING + 1):
        items = (item for inner in level for item in (inner.values() if isinstance(inner, dict) else inner))
        if not (level := [item for item in items if type(item) in (dict, list)]):
            return value
    return ValueError(_TOO_DEEP)


def _explained(error: RecursionError | ValueError, text: str) -> ValueError:
    if isinstance(error, json.JSONDecodeError):
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        return ValueError(f"not valid JSON ({error.msg} at {line}column {error.colno})")
    return ValueError(_TOO_DEEP if isinstance(error, RecursionError) else f"JSON beyond the parser's limits ({error})")


def parse_json(text: str) -> Any:
    """The value, or the error."""
    try:
        return _within_nesting(json.loads(text), text)
    except (RecursionError, ValueError) as error:
        return _explained(error, text)


def decoded(value: Any, openings: str = "[{") -> Any:
    """What a cell holds as JSON text. Any other value stays."""
    while isinstance(value, str) and value.lstrip()[:1] in tuple(openings):
        if isinstance(inner := parse_json(value), ValueError):
            break
        value = inner
    return value


def _documents(name: str, lines: Iterable[str]) -> Iterator[Any]:
    """Tools such as jq and OpenTelemetry's console exporter write several documents, one after the other."""
    buffer = io.StringIO()
    for line in lines:
        if buffer.tell() + buffer.write(line) > MAX_CHARACTERS:
            raise DialogueError(f"{name}: a JSON document of over {MAX_CHARACTERS:,} characters; use JSON Lines")
    text, decoder, end = buffer.getvalue(), json.JSONDecoder(), 0
    buffer.close()
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        try:
            document, end = decoder.raw_decode(text, start)
        except (RecursionError, ValueError) as error:
            raise DialogueError(f"{name}: {_explained(error, text)}") from error
        if isinstance(document := _within_nesting(document, text[start:end]), ValueError):
            raise DialogueError(f"{name}: {document}")
        yield document


def document_records(name: str, lines: Iterable[str], is_record: Callable[[Any], bool]) -> Records:
    """The records of a document, which may be one, a list of them, a list under a key, or one under each key."""
    number = 0
    for document in _documents(name, lines):
        if isinstance(document, dict) and not is_record(document):
            lists = [value for value in document.values() if isinstance(value, list)]
            lists = [value for value in lists if value and isinstance(value[0], dict | list)] or lists
            is_wrapper = len(lists) == 1 and (len(document) > 1 or not is_record(lists[0]))  # {"data": [...]}
            if is_wrapper and document.get("object") == "list" and is_record(lists[0]):
                document = {"object": "list", "messages": lists[0]}
            elif is_wrapper and sum(map(is_record, document.values())) <= is_record(lists[0]):
                document = lists[0]
            elif any(isinstance(value, dict | list | str) and is_record(value) for value in document.values()):
                for key, value in document.items():
                    record = value if isinstance(value, dict) else {"messages": value}
                    yield f"{name}, key {key!r}", {"id": key, **record}
                continue
        for record in document if isinstance(document, list) and not is_record(document) else [document]:
            number += 1
            yield f"{name}, record {number}", record
