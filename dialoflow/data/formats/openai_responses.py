"""Calls to OpenAI's Responses: `input` and `output` items. A call may name the response that it follows."""

from dialoflow.data.containers.documents import decoded
from dialoflow.data.conversations.api_calls import api_calls, request_of, response_of
from dialoflow.data.conversations.calls import read_calls
from dialoflow.data.conversations.log import Format, Log
from dialoflow.data.conversations.payloads import is_message
from dialoflow.data.options import ReadOptions, Record


def _is_call(record: Record, options: ReadOptions) -> bool:
    request, response = request_of(record), response_of(record, options)
    if response.get("object") == "response":
        return True
    if "input" not in request or "messages" in record:
        return False
    sides = (decoded(request["input"]), response.get("output"))
    has_items = any(isinstance(side, list) and any(map(is_message, side)) for side in sides)
    return has_items or request is not record or "previous_response_id" in request


def _applies(log: Log) -> bool:
    return any(_is_call(record, log.options) for record in log.head)


FORMAT = Format("OpenAI Responses", _applies, read=lambda log: read_calls(log, api_calls))
