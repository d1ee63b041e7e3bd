"""Rasa: trackers with their events, and the single events of an event broker or of the SQL tracker store."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dialoflow.data.columns import cell_text
from dialoflow.data.containers.documents import decoded
from dialoflow.data.conversations.conversation import Conversation, Conversations, numbered
from dialoflow.data.conversations.log import Format, Log, expect, grouped, one_by_one
from dialoflow.data.conversations.messages import EMPTY_REPLY, Message
from dialoflow.data.conversations.ordering import Entry, Timeline
from dialoflow.data.options import ReadOptions, Record, plain_name

_COMMANDS = ("/session_start", "/restart", "EXTERNAL: ")


def _sessions(events: Sequence[Record]) -> Iterator[list[Record]]:
    session: list[Record] = []
    for event in events:
        if event.get("event") in ("session_started", "restart"):
            yield session
            session = []
        session.append(event)
    yield session


def _messages(events: Sequence[Record], options: ReadOptions) -> list[Message]:
    messages: list[Message] = []
    is_waiting = is_paused = False
    for event in events:
        kind, text = plain_name(cell_text(event.get("event"))), "" if event.get("text") is None else str(event["text"])
        if kind in ("user", "bot", "agent") and not (kind == "user" and text.startswith(_COMMANDS)):
            data = event.get("data")
            shows_more = any(data.values()) if isinstance(data, Mapping) else bool(data)
            options.left_out["content parts that are not text"] += shows_more
            messages.append(Message(kind, text, "media" if shows_more else None))
            is_waiting = kind == "user"
            continue
        options.left_out["events that are no messages"] += 1
        is_paused = kind == "pause" or (is_paused and kind != "resume")
        if kind == "action" and event.get("name") == "action_listen":
            if is_waiting and not is_paused:  # The bot listens again, and has done nothing.
                messages.append(EMPTY_REPLY._replace(speaker="bot"))
            is_waiting = False
        elif kind == "action":
            is_waiting &= expect(event.get("metadata"), dict, "metadata").get("execution_success") is False
    return messages


def _conversations(sender: str, events: Sequence[Record], log: Log) -> list[Conversation]:
    found = []
    for session in _sessions(events):
        if messages := _messages(session, log.options):
            channel = next(filter(None, (event.get("input_channel") for event in session)), None)
            started_at = log.calendar.iso(session[0].get("timestamp"))
            found.append(Conversation(messages, sender, {"input_channel": channel} if channel else {}, started_at))
    return numbered(found)


def _tracker(record: Any, log: Log) -> list[Conversation]:
    record = expect(record, dict, "record")
    record = expect(record.get("tracker"), dict, "tracker") or record
    if "events" not in record:
        raise ValueError("it has no `events`")
    events = [expect(event, dict, "event") for event in expect(record["events"], list, "events")]
    conversations = _conversations(cell_text(record.get("sender_id") or record.get("conversation_id")), events, log)
    columns = {name: value for name, value in record.items() if isinstance(value, str | int | float)}
    for conversation in conversations:
        conversation.columns = {**columns, **conversation.columns}
    return conversations


def _is_tracker(record: Record) -> bool:
    if isinstance(inner := record.get("tracker"), Mapping):
        record = inner
    events = record.get("events")
    if not isinstance(events, list) or "messages" in record:
        return False
    return any(isinstance(event, Mapping) and "event" in event for event in events) or "sender_id" in record


def _read_events(log: Log) -> Conversations:
    def keyed(where: str, row: Any) -> tuple[str, str, Record | ValueError]:
        if not isinstance(row, Mapping):
            return where, "", row if isinstance(row, ValueError) else ValueError(f"{row!r:.40} is no event")
        event = decoded(row.get("data")) if "type_name" in row else row
        if not isinstance(event, Mapping):
            return where, "", ValueError(f"its data is {event!r:.40}, not an event as JSON")
        return where, cell_text(row.get("sender_id")), {**event, "sender_id": row.get("sender_id")}

    def read(events: list[Record]) -> list[Conversation]:
        order, _ = timeline.order([Entry({"timestamp": event.get("timestamp")}) for event in events])
        return _conversations(cell_text(events[0]["sender_id"]), [events[index] for index in order], log)

    timeline = Timeline(log.options, log.calendar)
    sizes = Counter(keyed(*item)[1] for item in log.again())
    return one_by_one(grouped((keyed(*item) for item in log.records), sizes), read)


TRACKERS = Format(
    "Rasa trackers",
    applies=lambda log: _is_tracker(log.first),
    read=lambda log: one_by_one(log.records, lambda record: _tracker(record, log)),
)
EVENTS = Format(
    "Rasa events",
    applies=lambda log: (
        "sender_id" in log.first and ("event" in log.first or {"type_name", "data"} <= log.first.keys())
    ),
    read=_read_events,
)
