"""Langfuse's traces and observations: from its API (camelCase), its exports (snake_case), or a session's traces."""

from collections.abc import Iterator, Mapping

from dialoflow.data.columns import cell_text
from dialoflow.data.containers.documents import decoded
from dialoflow.data.conversations.api_calls import both_sides, session_in
from dialoflow.data.conversations.calls import read_calls
from dialoflow.data.conversations.log import Format, Log, expect
from dialoflow.data.conversations.payloads import has_failed, is_message
from dialoflow.data.conversations.threads import Call
from dialoflow.data.options import ReadOptions, Record, find_column, plain_name

_NO_CONVERSATION = ("TOOL", "RETRIEVER", "EMBEDDING", "EVALUATOR", "GUARDRAIL", "EVENT")
_OWN_KEYS = ("traceid", "parentobservationid", "projectid", "bookmarked", "htmlpath", "observations", "release")
_STRUCTURE = (
    "id",
    "input",
    "output",
    "sessionid",
    "observations",
    "scores",
    "htmlpath",
    "traceid",
    "parentobservationid",
)


def _calls(record: Record, options: ReadOptions, trace: str = "") -> Iterator[Call]:
    def field(name: str) -> str:
        return cell_text(record.get(find_column(record, name, ()) or ""))

    if "traces" in record:
        for inner in expect(record["traces"], list, "traces"):
            yield from _calls({"sessionId": record.get("id"), **expect(inner, dict, "trace")}, options)
        return
    row = {name: decoded(value) for name, value in record.items() if plain_name(name) not in _STRUCTURE}
    for score in expect(decoded(record.get("scores") or None), list, "scores"):
        if isinstance(score, Mapping) and isinstance(score.get("name"), str):
            row.setdefault(score["name"], score.get("value"))
    span, above = field("id"), field("traceid") or trace
    call = Call(None, row=row, id=above or span, session=session_in(options, record), trace=above or span, span=span)
    call.parent_span, call.has_failed = field("parentobservationid") or above, has_failed(record)
    if call.parent_span == span:
        call.parent_span = None
    if field("type").upper() not in _NO_CONVERSATION:
        both_sides(
            call,
            record.get(find_column(record, "input", ()) or ""),
            record.get(find_column(record, "output", ()) or ""),
            options,
        )
    yield call
    observations = decoded(record.get("observations"))
    for observation in observations if isinstance(observations, list) else ():
        if isinstance(observation, Mapping):  # A list of traces has only their ids.
            yield from _calls(observation, options, span)


def _applies(log: Log) -> bool:
    first = log.first
    if isinstance(first.get("traces"), list):
        return "id" in first
    names = set(map(plain_name, first))
    if not {"id", "input"} <= names or "previousresponseid" in names or first.get("object") == "response":
        return False
    sent = [decoded(record.get("input")) for record in log.head]
    holds_messages = any(
        isinstance(value, Mapping) or (isinstance(value, list) and any(map(is_message, value))) for value in sent
    )
    return bool(names & {"timestamp", "starttime"}) and (
        bool(names.intersection(_OWN_KEYS)) or ("sessionid" in names and holds_messages)
    )


FORMAT = Format("Langfuse traces", _applies, read=lambda log: read_calls(log, _calls))
