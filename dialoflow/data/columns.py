"""Tell from their names which columns hold what. Names are compared without case, spaces and punctuation."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from dialoflow.data.options import ReadOptions, find_column, plain_name


def _compounds(heads: str, tails: str) -> tuple[str, ...]:
    return tuple(map("".join, product(heads.split(), tails.split())))


HISTORY = ("context", "history", "chathistory", "conversationhistory", "dialogue")
SESSION_ID = (
    *_compounds("conversation dialogue dialog conv convo chat session thread messagetree ticket", "id uuid"),
    *("conversation", "dialogue", "dialog", "session", "thread"),
)
_DIALOGUE = (
    *("messages", "conversations", "conversation", "dialogue", "dialog", "turns", "utterances", "transcript"),
    *("chatmessages", "exchanges", "chat", "context", "history", "chathistory", "conversationhistory", "contents"),
    *("content", "text"),
)
_SPEAKER = ("role", "speaker", "from", "sender", "agent", "author")
_TEXT: tuple[str, ...] = ("content", "text", "value", "message", "utterance", "body", "parts", "msg")
_TEXT += _compounds("message utterance", "text content body")
_USER = _compounds("user human customer client", "input message msg query question prompt text utterance said")
_USER += ("question", "input", "prompt", "query", "instruction", "request")
_REPLY = _compounds("bot assistant chatbot ai model agent llm system", "response reply answer output utterance")
_REPLY += _compounds("bot assistant chatbot ai agent", "message msg text said")
_REPLY += ("actualoutput", "response", "answer", "reply", "output", "completion")
# Beside the names above, these hold who spoke and not what was said.
_BARE_USER = ("user", "human", "customer", "q")
_BARE_REPLY = ("bot", "assistant", "chatbot", "ai", "gpt", "agent")
_TURN = ("turn", *_compounds("turn utterance message", "idx index number num no order"), "turnid", "position")
_TURN += ("step", "seq", "sequence", "sequencenumber")
_MESSAGE_ID = ("messageid", "msgid", "nodeid", "uuid", "id")
_PARENT = ("parentmessageid", "parentmessageuuid", "parentid", "parentuuid", "parent")
_TIME = ("timestamp", "sentat", "starttime", "startedat", "createdat", "createtime", "datetime", "time", "date")
_OTHER_TIME = re.compile(
    r"timestamp|datetime|^(ts|created|sent)$|^(date|time)(utc|local|sent)$|(sent|created|start)(at|on|time|date)|(message|event)(time|date)"
)
# Times of something else than the message.
NO_MESSAGE_TIME = re.compile(r"updat|modif|edit|delet|export|end(ed|time|date|at)|clos|resol|read|complet|expir|birth")


class Columns(NamedTuple):
    dialogue: str | None
    id: str | None
    session: str | None  # An id that names a conversation, where plain `id` may name a row.
    speaker: str | None
    text: str | None
    user: str | None
    reply: str | None
    message_id: str | None
    parent: str | None
    turn: str | None
    times: tuple[str, ...]


def name_columns(names: Iterable[str], options: ReadOptions) -> Columns:
    """The columns of a record or a header."""
    chosen = (options.messages_column, options.id_column, options.speaker_column, options.text_column)
    return _name_columns(tuple(names), *chosen, options.user_column, options.reply_column)


@lru_cache(maxsize=256)
def _name_columns(names: tuple[str, ...], *chosen: str | None) -> Columns:
    messages, identifier, speaker, text, user, reply = chosen
    reply_column = find_column(names, reply, _REPLY)
    user_column = find_column(
        names, user, _USER + (("message", "text", "utterance", "content") if reply_column else ())
    )
    user_column = user_column or find_column(names, user, _BARE_USER)
    reply_column = reply_column or find_column(names, reply, ("a",) if user_column in ("q", "Q") else _BARE_REPLY)
    times = [column for name in _TIME if (column := find_column(names, name, ()))]
    times += [name for name in names if _OTHER_TIME.search(plain_name(name)) and name not in times]
    return Columns(
        dialogue=find_column(names, messages, _DIALOGUE),
        id=find_column(names, identifier, (*SESSION_ID, "id", "uuid")),
        session=find_column(names, identifier, SESSION_ID),
        speaker=find_column(names, speaker, _SPEAKER),
        text=find_column(names, text, _TEXT),
        user=user_column,
        reply=reply_column,
        message_id=find_column(names, None, _MESSAGE_ID),
        parent=find_column(names, None, _PARENT),
        turn=find_column(names, None, _TURN),
        times=tuple(name for name in times if not NO_MESSAGE_TIME.search(plain_name(name))),
    )


def cell_text(value: object) -> str:
    """An id or a name as text; empty where there is none."""
    return "" if value is None else str(value).strip()
