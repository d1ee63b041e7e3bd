"""The formats of logs. Each is one file with a test for whether it applies; the first that applies reads the log."""

from collections.abc import Mapping
from typing import Any

from dialoflow.data.conversations.log import Format, Log
from dialoflow.data.formats import (
    anthropic,
    chatgpt,
    dialogues,
    exchanges,
    langfuse,
    langsmith,
    message_rows,
    openai_chat,
    openai_responses,
    opentelemetry,
    rasa,
    replies,
)
from dialoflow.data.options import ReadOptions

_EXPORTS = (
    chatgpt.FORMAT,
    rasa.TRACKERS,
    rasa.EVENTS,
    opentelemetry.FORMAT,
    langsmith.FORMAT,
    langfuse.FORMAT,
    anthropic.FORMAT,
    openai_chat.FORMAT,
    openai_responses.FORMAT,
)
FORMATS = (*_EXPORTS, replies.FORMAT, message_rows.FORMAT, exchanges.FORMAT, dialogues.FORMAT)


def format_of(log: Log) -> Format:
    return next(found for found in FORMATS if found.applies(log))


def is_record(value: Any, options: ReadOptions) -> bool:
    """Whether a JSON value is one record, as opposed to a collection of them."""
    if dialogues.is_dialogue(value, options):
        return True
    return isinstance(value, Mapping) and format_of(Log(lambda _: iter([("", value)]), options)) is not dialogues.FORMAT
