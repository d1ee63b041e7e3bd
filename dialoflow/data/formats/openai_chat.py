"""Calls to OpenAI's Chat Completions, and to the servers that copy it: `messages`, and a response with `choices`."""

from dialoflow.data.conversations.api_calls import api_calls, request_of, response_of
from dialoflow.data.conversations.calls import read_calls
from dialoflow.data.conversations.log import Format, Log


def _applies(log: Log) -> bool:
    for record in log.head:
        choices = response_of(record, log.options).get("choices")
        if isinstance(choices, list) and any(isinstance(choice, dict) and "message" in choice for choice in choices):
            return True
    return "messages" not in log.first and "messages" in request_of(log.first)


FORMAT = Format("OpenAI Chat Completions", _applies, read=lambda log: read_calls(log, api_calls))
