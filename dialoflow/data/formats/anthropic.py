"""Calls to Anthropic's Messages: `messages`, and a response that is one message of typed blocks."""

from dialoflow.data.conversations.api_calls import api_calls, response_of
from dialoflow.data.conversations.calls import read_calls
from dialoflow.data.conversations.log import Format, Log


def _applies(log: Log) -> bool:
    responses = (
        response
        for record in log.head
        if (response := response_of(record, log.options)) is not record or "messages" in record
    )
    return any(
        response.get("type") == "message" and isinstance(response.get("content"), list) for response in responses
    )


FORMAT = Format("Anthropic Messages", _applies, read=lambda log: read_calls(log, api_calls))
