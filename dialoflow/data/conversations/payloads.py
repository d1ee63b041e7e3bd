"""The messages in what was sent to a model or an app, and in what came back."""

from collections.abc import Mapping
from typing import Any

from dialoflow.data.columns import HISTORY, name_columns
from dialoflow.data.containers.documents import decoded
from dialoflow.data.conversations.messages import EMPTY_REPLY, Message, content_of, read_messages, unwrapped
from dialoflow.data.conversations.roles import side_of
from dialoflow.data.options import ReadOptions, Record, find_column

_REQUEST_KEYS = ("messages", "contents", "body", "params", "request")
_REPLY_KEYS = ("choices", "candidates", "generations", "output", "outputs", "body", "result", "message", "messages")
_FAILURES = ("error", "errored", "failed", "canceled", "cancelled", "expired")


def is_message(value: object) -> bool:
    if isinstance(value, list):
        return len(value) == 2 and isinstance(value[0], str) and side_of(value[0]) is not None
    if not isinstance(value, Mapping):
        return False
    kind = unwrapped(value).get("type")
    return (
        bool(value.get("role"))
        or "lc" in value
        or (isinstance(kind, str) and kind in ("human", "ai", "system", "tool"))
    )


def _are_parts(items: list[Any]) -> bool:
    kinds = [item.get("type") if isinstance(item, Mapping) and not is_message(item) else None for item in items]
    return any(kind in ("text", "input_text", "output_text", "tool_use", "thinking") for kind in kinds)


def _only_text(value: Record) -> str | None:
    return text if len(value) == 1 and isinstance(text := next(iter(value.values())), str) else None


def request_messages(value: Any, options: ReadOptions) -> list[Message] | None:
    """None if it holds nothing that is known as a message."""
    if isinstance(value, str | int | float):
        return [Message("user", str(value))]
    if isinstance(value, list):
        if len(value) == 1 and not is_message(value[0]) and isinstance(value[0], list | str):  # A batch of one.
            return request_messages(value[0], options)
        if _are_parts(value):
            return [Message("user", *content_of(value, options))]
        is_known = any(is_message(item) or (isinstance(item, Mapping) and "call_id" in item) for item in value)
        return read_messages(value, options) if is_known else None
    if not isinstance(value, Mapping):
        return None
    if is_message(value):
        return read_messages([value], options)
    if value.keys() == {"args", "kwargs"}:  # A decorated function's arguments.
        found = (request_messages(inner, options) for inner in (value["kwargs"], *(value["args"] or ())[:1]))
        return next(filter(None, found), None)
    key = next((key for key in _REQUEST_KEYS if value.get(key)), None)
    if key and not options.user_column:
        return request_messages(decoded(value[key]), options)
    columns = name_columns(value, options)
    key = columns.text if columns.user in (None, "user") and columns.text else columns.user
    asked = request_messages(value[key] if key else _only_text(value), options)
    history = value.get(find_column(value, None, HISTORY[1:-1]) or "")
    before = read_messages(history, options) if asked and isinstance(history, list) else []
    return asked and [*before, *asked] if all(message.speaker for message in before) else asked


def reply_messages(value: Any, options: ReadOptions) -> list[Message] | None:
    """Nothing, or an error, is an empty reply. None if it holds something else that is not known as a reply."""
    if value is None or value in ([], {}):
        return [EMPTY_REPLY]
    if isinstance(value, str | int | float):
        return [Message("assistant", str(value))]
    if isinstance(value, list):
        return _listed_reply(value, options)
    if not isinstance(value, Mapping):
        return None
    if is_message(value):
        return read_messages([value], options)
    columns = name_columns(value, options)
    keys = [columns.reply] if options.reply_column and columns.reply else [*_REPLY_KEYS, columns.reply, columns.text]
    # The `text` of OpenAI's responses is a setting.
    present = [key for key in keys if key and key in value and not (key == "text" and "output" in value)]
    if has_failed(value) and not any(value[key] for key in present if key != "message"):
        return [EMPTY_REPLY]
    if value.get("tool_calls") and not any(value[key] for key in present):
        return [Message("assistant", "", "tool")]
    if not present:
        return None if (text := _only_text(value)) is None else [Message("assistant", text)]
    key = next((key for key in present if value[key]), present[0])
    inner = decoded(value[key]) if key == "body" else value[key]
    while key in _REPLY_KEYS[:3] and isinstance(inner, list) and inner:
        options.left_out["other choices of a reply"] += len(inner) - 1
        inner = inner[0]
    return reply_messages(inner, options)


def _listed_reply(items: list[Any], options: ReadOptions) -> list[Message] | None:
    if all(isinstance(item, str) for item in items):
        return [Message("assistant", "".join(items))]  # The pieces of a stream.
    if _are_parts(items):
        return [Message("assistant", *content_of(items, options))]
    if not all(is_message(item) or (isinstance(item, Mapping) and "type" in item) for item in items):
        return reply_messages(items[0], options) if len(items) == 1 else None
    messages = read_messages(items, options)
    # An agent gives back its whole state.
    asked = [
        index for index, (speaker, _, extra) in enumerate(messages) if side_of(speaker) == "user" and extra != "tool"
    ]
    return messages[asked[-1] + 1 if asked else 0 :] or [EMPTY_REPLY]


def has_failed(record: Record) -> bool:
    status = record.get("status_code")
    is_refused = isinstance(status, int) and status >= 400
    is_named = any(
        isinstance(record.get(key), str) and record[key].lower() in _FAILURES for key in ("type", "status", "level")
    )
    return bool(record.get("error")) or is_refused or is_named
