"""A record a turn, of no product in particular: `messages` so far, with the reply among them or beside them."""

from dialoflow.data.conversations.api_calls import api_calls, reply_key, session_in
from dialoflow.data.conversations.calls import read_calls
from dialoflow.data.conversations.log import Format, Log
from dialoflow.data.conversations.payloads import has_failed, is_message
from dialoflow.data.conversations.systems import system_in
from dialoflow.data.options import find_column

# What is rated, or has references, is a case of its own even if the next case continues it.
_OF_A_CASE = ("rating", "ratings", "references", "annotations")


def _applies(log: Log) -> bool:
    longest: dict[tuple[str, str], list[object]] = {}
    is_a_turn = False
    for record in log.head:
        messages = record.get("messages")
        if (
            not isinstance(messages, list)
            or not all(map(is_message, messages[:2]))
            or find_column(record, None, _OF_A_CASE)
        ):
            return False
        is_a_turn |= reply_key(record, log.options) not in (None, "result") or (
            "error" in record and has_failed(record)
        )
        if session := session_in(log.options, record):
            other = longest.setdefault((session, system_in(record, log.options)), messages)
            shorter, longer = sorted((other, messages), key=len)
            is_a_turn |= 0 < len(shorter) < len(longer) and longer[: len(shorter)] == shorter
    return is_a_turn


FORMAT = Format("a record a turn, with the messages so far", _applies, read=lambda log: read_calls(log, api_calls))
