"""Tell from their names which columns hold what."""

from functools import lru_cache
from typing import NamedTuple

from dialoflow.data.options import ReadOptions, find_column

_DIALOGUE = (
    *("messages", "conversations", "conversation", "dialogue", "dialog", "turns", "utterances", "transcript"),
    *("chat", "context", "history", "content", "text"),
)
_CONVERSATION_ID = (
    *("conversationid", "dialogueid", "dialogid", "convid", "chatid", "sessionid", "threadid"),
    *("conversation", "dialogue", "dialog", "session", "id"),
)
_SPEAKER = ("role", "speaker", "from", "sender", "agent", "author")
_TEXT = ("content", "text", "value", "message", "utterance", "body")
_ORDER = ("turn", "turnid", "turnindex", "turnnumber", "utteranceidx", "position", "timestamp", "createdat", "time")


class Columns(NamedTuple):
    dialogue: str | None
    id: str | None
    speaker: str | None
    text: str | None
    order: str | None


def name_columns(record: object, options: ReadOptions) -> Columns:
    names = tuple(record) if isinstance(record, dict | list) else ()
    return _name_columns(names, options.messages_column, options.id_column, options.speaker_column, options.text_column)


@lru_cache(maxsize=256)
def _name_columns(
    names: tuple[str, ...], messages: str | None, identifier: str | None, speaker: str | None, text: str | None
) -> Columns:
    return Columns(
        find_column(names, messages, _DIALOGUE),
        find_column(names, identifier, _CONVERSATION_ID),
        find_column(names, speaker, _SPEAKER),
        find_column(names, text, _TEXT),
        find_column(names, None, _ORDER),
    )


def is_message(record: object, options: ReadOptions) -> bool:
    """Whether a record is one message, as opposed to a whole dialogue."""
    if not isinstance(record, dict) or options.messages_column:
        return False
    columns = name_columns(record, options)
    holds_dialogue = isinstance(record.get(columns.dialogue), list) and columns.dialogue != columns.text
    return bool(columns.speaker and columns.text) and not holds_dialogue
