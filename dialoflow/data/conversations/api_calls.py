"""A record of a request and its reply, as a call. The formats of the APIs and of the tracing tools build on this."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dialoflow.data.columns import cell_text, name_columns
from dialoflow.data.containers.documents import decoded
from dialoflow.data.conversations.messages import EMPTY_REPLY, Message
from dialoflow.data.conversations.payloads import has_failed, reply_messages, request_messages
from dialoflow.data.conversations.roles import side_of
from dialoflow.data.conversations.threads import Call
from dialoflow.data.options import ReadOptions, Record, find_column

_REQUESTS = ("request", "requestbody", "params", "body")
_REPLIES = ("response", "responsebody", "output", "completion", "reply", "actualoutput", "choices", "result")
_OPENS_MESSAGES = re.compile(r'\[?\{\s*"(role|messages|parts|content|type)"')
_SETTINGS = ("tools", "functions", "usage", "instructions", "object")


def request_of(record: Record) -> Record:
    """The request's own fields, which may stand beside the reply or under a key."""
    for _ in _REQUESTS:
        inner = decoded(record.get(find_column(record, None, _REQUESTS) or ""))
        if not isinstance(inner, Mapping) or "messages" in record:
            break
        record = inner
    return record


def reply_key(record: Record, options: ReadOptions) -> str | None:
    return find_column(record, options.reply_column, _REPLIES)


def response_of(record: Record, options: ReadOptions) -> Record:
    """The response's own fields."""
    inner = decoded(record.get(reply_key(record, options) or ""))
    if not isinstance(inner, Mapping):
        return record
    return next((inner[key] for key in ("body", "message") if isinstance(inner.get(key), Mapping)), inner)


def session_in(options: ReadOptions, *places: object) -> str | None:
    """The conversation's id, in the first of these objects or of their `metadata` that has one."""
    records = [record for place in places if isinstance(record := decoded(place), Mapping)]
    for record in [*records, *(decoded(record.get("metadata")) for record in records)]:
        if isinstance(record, Mapping):
            value = record.get(name_columns(record, options).session or "")
            value = value.get("id") if isinstance(value, Mapping) else value
            if isinstance(value, str | int) and cell_text(value):
                return cell_text(value)
    return None


def both_sides(call: Call, sent: Any, received: Any, options: ReadOptions) -> Call:
    """Fill in a traced call, whose input and output may be anything."""
    sent, received = decoded(sent, '[{"'), decoded(received, '[{"')
    if any(isinstance(side, str) and _OPENS_MESSAGES.match(side) for side in (sent, received)):
        call.problem = "its messages are no valid JSON; if they are cut off, raise the exporter's limit on their length"
        return call
    request = request_messages(sent, options) if sent not in (None, "", {}, []) else []
    reply = reply_messages(received if received != "null" else None, options) if request else []
    if reply is None and call.has_failed:
        reply = [EMPTY_REPLY]
    if request is None:
        call.problem = f"no message is known in its input {sent!r:.80}; name its key with --user-column"
    elif reply is None:
        call.problem = f"no reply is known in its output {received!r:.80}; name its key with --reply-column"
    else:
        call.request, call.reply = request or None, reply
    return call


def answer(request: list[Message], received: Any, options: ReadOptions) -> list[Message]:
    """The reply that stands beside a list of messages, unless the list ends with it already."""
    inner = decoded(received)
    is_wrapped = (
        isinstance(received, str)
        and isinstance(inner, Mapping)
        and inner.keys() & {"choices", "role", "output", "error"}
    )
    if (reply := reply_messages(inner if is_wrapped else received, options)) is None:
        raise ValueError(f"no reply is known in {received!r:.80}; name its key with --reply-column")
    has_replied = request and side_of(request[-1].speaker, options.bot_role) == "assistant"
    is_text = len(reply) == 1 and not reply[0].extra
    return [] if has_replied and is_text and request[-1].text.strip().endswith(reply[0].text.strip()) else reply


def api_calls(record: Record, options: ReadOptions) -> Iterator[Call]:
    request, response, key = request_of(record), response_of(record, options), reply_key(record, options)
    sent = find_column(request, options.messages_column, ("messages", "input", "inputitems", "contents"))
    if sent is None:
        raise ValueError("it holds no request, so what the user said is missing; log each request beside its response")
    asked = request[sent]
    listed = decoded(asked)
    if isinstance(listed, Mapping) and isinstance(listed.get("data"), list):  # The API lists items newest first.
        raise ValueError(f"its {sent!r} is a page of the API, whose order is not stated; save the list, oldest first")
    if (messages := request_messages(listed if isinstance(listed, list) else asked, options)) is None:
        raise ValueError(f"no message is known in its {sent!r}: {asked!r:.60}")
    if key:
        reply = answer(messages, {"choices": record[key]} if key == "choices" else record[key], options)
    elif record.get("role") == "assistant" and "content" in record:  # The response's fields beside the request's.
        key, reply = "content", answer(messages, {"role": "assistant", "content": record["content"]}, options)
    else:
        reply = answer(messages, None, options) if has_failed(record) else []
    columns = name_columns(record, options)
    payloads = (sent, key, find_column(record, None, _REQUESTS), columns.id, "previous_response_id", *_SETTINGS)
    row = {
        name: part[name]
        for part in (response, request)
        for name in ("model", "user", "metadata", "created", "created_at")
        if name in part
    }
    row |= {name: value for name, value in record.items() if name not in payloads}
    if "system" in row and request is record and "max_tokens" in record:  # Anthropic's name for the instructions.
        row["system_prompt"] = row.pop("system")
    previous = request.get("previous_response_id") or response.get("previous_response_id")
    is_stored = previous or response.get("object") == "response" or cell_text(response.get("id")).startswith("resp")
    yield Call(
        messages,
        reply,
        row,
        id=cell_text(record.get(columns.id or "custom_id")) or None,
        session=session_in(options, record, request, response),
        response=cell_text(response.get("id") or record.get("response_id"))
        if is_stored or "previous_response_id" in request
        else None,
        previous=cell_text(previous) or None,
    )
