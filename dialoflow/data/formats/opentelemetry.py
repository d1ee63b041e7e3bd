"""OpenTelemetry's GenAI spans and events: as OTLP JSON, or a span a record, as the SDK's console exporter has it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dialoflow.data.columns import cell_text
from dialoflow.data.containers.documents import decoded
from dialoflow.data.conversations.api_calls import both_sides
from dialoflow.data.conversations.calls import read_calls
from dialoflow.data.conversations.log import Format, expect
from dialoflow.data.conversations.threads import Call
from dialoflow.data.options import ReadOptions, Record, find_column

_LEVELS = (("resourcespans", "scopespans", "spans"), ("resourcelogs", "scopelogs", "logrecords"))
_INDEXED = re.compile(r"gen_ai\.(prompt|completion)\.(\d{1,6})\.(role|content|refusal|tool_calls|function_call)\b")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_COLUMNS = {"gen_ai.request.model": "model", "gen_ai.response.model": "model", "gen_ai.agent.name": "agent_name"}
_COLUMNS |= {"service.name": "service", "service.version": "version", "user.id": "user_id"}
_NO_CONVERSATION = ("embeddings", "execute_tool", "retrieval", "create_agent")


def _field(record: Record, *names: str) -> Any:
    """OTLP has camelCase, and the SDK snake_case."""
    return record.get(find_column(record, None, names) or "")


def _objects(record: Record, name: str) -> list[Record]:
    return [expect(item, dict, name) for item in expect(_field(record, name), list, name)]


def _value(value: Any) -> Any:
    """An AnyValue, such as {"stringValue": "a"}."""
    kind, inner = next(iter(expect(value, dict, "attribute").items()), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in _objects(expect(inner, dict, kind), "values")]
    return _attributes(expect(inner, dict, kind).get("values")) if kind.startswith("kvlist") else inner


def _attributes(listed: Any) -> dict[str, Any]:
    if isinstance(listed := decoded(listed), Mapping):
        return dict(listed)
    pairs = [expect(pair, dict, "attribute") for pair in expect(listed, list, "attributes")]
    return {cell_text(pair.get("key")): _value(pair.get("value")) for pair in pairs}


def _earlier_conventions(attributes: Record, events: list[Record]) -> dict[str, list[Any]]:
    """Messages as numbered attributes, or as an event each."""
    numbered: dict[tuple[str, int], dict[str, Any]] = {}
    for name, value in attributes.items():
        if match := _INDEXED.match(name):
            role = "user" if match[1] == "prompt" else "assistant"
            numbered.setdefault((match[1], int(match[2])), {"role": role, "content": None})[match[3]] = value
    sides: dict[str, list[Any]] = {"prompt": [], "completion": []}
    for (side, _), message in sorted(numbered.items()):
        sides[side].append(message)
    for event in events:
        fields = _attributes(event.get("attributes"))
        body = decoded(fields.get("gen_ai.event.content"))
        fields = dict(body) if isinstance(body, Mapping) else fields
        if match := _MESSAGE_EVENT.fullmatch(cell_text(event.get("name"))):
            sides["prompt"].append({"role": match[1], "content": None, **fields})
        elif event.get("name") == "gen_ai.choice":
            message = decoded(fields.get("message"))
            sides["completion"].append(
                {
                    "role": "assistant",
                    "content": None,
                    **(message if isinstance(message, Mapping) else {"content": message}),
                }
            )
    return sides


def _call(span: Record, resource: Any, options: ReadOptions) -> Call:
    attributes = _attributes(expect(resource, dict, "resource").get("attributes"))
    events = _objects(span, "events")
    for part in (*events, span):
        attributes |= _attributes(part.get("attributes"))
    context, status = expect(span.get("context"), dict, "context"), span.get("status")
    code = cell_text(_field(status, "code", "statuscode") if isinstance(status, Mapping) else status)
    row = {column: attributes[name] for name, column in _COLUMNS.items() if name in attributes}
    row |= {name: attributes[name] for name in (options.system_column, "rating") if name in attributes}
    row["timestamp"] = _field(
        span, "starttimeunixnano", "starttime", "timeunixnano", "observedtimeunixnano", "timestamp"
    )
    trace = cell_text(_field(span, "traceid") or context.get("trace_id"))
    session = attributes.get(options.id_column or "gen_ai.conversation.id") or attributes.get("session.id")
    call = Call(None, row=row, id=trace, trace=trace, session=cell_text(session))
    call.span = cell_text(_field(span, "spanid") or context.get("span_id"))
    call.parent_span = cell_text(_field(span, "parentspanid", "parentid"))
    call.has_failed = code == "2" or code.endswith("ERROR") or "error.type" in attributes
    operation = attributes.get("gen_ai.operation.name")
    if operation in _NO_CONVERSATION:
        return call
    earlier = _earlier_conventions(attributes, events)
    sent = attributes.get("gen_ai.input.messages") or attributes.get("gen_ai.prompt") or earlier["prompt"]
    received = attributes.get("gen_ai.output.messages") or attributes.get("gen_ai.completion") or earlier["completion"]
    if isinstance(received := decoded(received), list) and operation not in ("invoke_agent", "invoke_workflow"):
        received = {"choices": received}
    return both_sides(call, sent, received, options)


def _calls(record: Record, options: ReadOptions) -> Iterator[Call]:
    if "attributes" in record:
        yield _call(record, record.get("resource"), options)
    for resources, scopes, items in _LEVELS:
        for resource in _objects(record, resources):
            for scope in _objects(resource, scopes):
                yield from (_call(item, resource.get("resource"), options) for item in _objects(scope, items))


def _is_telemetry(record: Record) -> bool:
    if find_column(record, None, ("resourcespans", "resourcelogs")):
        return True
    is_span = find_column(record, None, ("spanid", "parentid")) and "messages" not in record
    return "attributes" in record and (
        bool(is_span and "name" in record) or "'gen_ai." in repr(decoded(record["attributes"]))
    )


FORMAT = Format(
    "OpenTelemetry GenAI spans",
    applies=lambda log: _is_telemetry(log.first),
    read=lambda log: read_calls(log, _calls),
)
