"""One message, however a log spells it, to its speaker and its text."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from dialoflow.data.columns import cell_text, name_columns
from dialoflow.data.containers.documents import decoded
from dialoflow.data.content import Extra, is_blank, read_content
from dialoflow.data.conversations.roles import KNOWN_NAMES, STAFF_NAMES, side_of
from dialoflow.data.options import ReadOptions, Record, find_column, plain_name

ALTERNATING = "none"  # As --speaker-column.
_BOT_FLAG = re.compile(
    r"(is)?(from|by|sentby|createdby)?(bot|assistant|ai|chatbot)(message|reply|response)?|(is)?(outbound|outgoing)"
)
_USER_FLAG = re.compile(r"(is)?(from|by|sentby|createdby)?(user|human|customer)(message)?|(is)?(inbound|incoming)")
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_DIRECTIONS = {"inbound": "user", "incoming": "user", "outbound": "bot", "outgoing": "bot"}
_NO_SPEAKER = re.compile(
    r"act|emotion|sentiment|intent|topic|lang(uage)?|rating|score|turn|index|idx|id|.*(time|date).*"
    r"|to|recipient.*|receiver.*|target|addressee"
)
_LANGCHAIN_CLASS = re.compile(r"(Human|AI|System|Tool|Function)Message(Chunk)?")
_CALL_KEYS = frozenset(
    ("tool_calls", "function_call", "invalid_tool_calls", "toolCalls", "tool_call", "tool_name", "tools_called")
)
_MEDIA_KEYS = ("attachments", "attachment", "image", "images", "audio", "files")


class Message(NamedTuple):
    speaker: str | None  # None where speakers only alternate.
    text: str
    extra: Extra = None


EMPTY_REPLY = Message("assistant", "")


def unwrapped(message: Record) -> Record:
    """LangChain and others keep a message's fields one level down."""
    inner = message.get("kwargs" if "lc" in message else "data" if "type" in message else "message")
    if inner is None:
        return message
    if isinstance(inner, str) and inner.startswith(('{"type"', '{"role"')):
        inner = decoded(inner)
    if not isinstance(inner, Mapping) or not inner.keys() & {"content", "data", "text", "kwargs"}:
        return message
    if "lc" in message:
        return {"type": message["id"][-1] if isinstance(message.get("id"), list) and message["id"] else None, **inner}
    outer = {name: value for name, value in message.items() if name not in ("data", "message")}
    return {**unwrapped(inner), **outer}


def speaker_in(message: Record, key: str) -> str:
    value = message.get(key)
    if type(value) is not str and isinstance(value, Mapping):
        value = next((value[name] for name in ("role", "type", "name", "id") if value.get(name)), None)
    speaker = cell_text(value)
    return _speaker_called(speaker, key) if len(speaker) < 64 else speaker


@lru_cache(maxsize=1024)
def _speaker_called(speaker: str, key: str) -> str:
    if (truth := _TRUTHS.get(speaker.lower())) is not None:
        for flag, sides in ((_BOT_FLAG, ("user", "bot")), (_USER_FLAG, ("bot", "user"))):
            if flag.fullmatch(plain_name(key)):
                return sides[truth]
    if match := _LANGCHAIN_CLASS.fullmatch(speaker):
        return match[1]
    return _DIRECTIONS.get(speaker.lower(), speaker)


def find_speaker_key(messages: Sequence[Record], options: ReadOptions) -> str | None:
    """The key whose values name the user or the bot; else the key that is called so."""
    names = list(dict.fromkeys(name for message in messages[:100] for name in message))
    columns = name_columns(names, options)
    if options.speaker_column or plain_name(columns.speaker) == "role":
        return columns.speaker
    others = [
        name
        for name in names
        if name not in (columns.text, columns.speaker) and not _NO_SPEAKER.fullmatch(plain_name(name))
    ]
    for key in filter(None, (columns.speaker, *others)):
        speakers = {speaker_in(message, key) for message in messages[:100]} - {""}
        sides = {side_of(speaker, options.bot_role) for speaker in speakers}
        are_roles = all(len(name) < 64 and plain_name(name) in KNOWN_NAMES | STAFF_NAMES for name in speakers)
        is_usual = key == columns.speaker and (not options.bot_role or "assistant" in sides)
        is_telling = sides - {None} and (is_usual or are_roles or len(speakers) == 2 or len(sides) == 3)
        # A `model` column that always says `gpt` names no speaker.
        if is_telling and (len(speakers) > 1 or not columns.speaker or is_usual):
            return key
    return columns.speaker


def calls_a_tool(fields: Record) -> bool:
    return any(fields[name] not in (None, "", "[]", "null", [], {}) for name in _CALL_KEYS.intersection(fields))


def read_message(message: Record, speaker_key: str | None, options: ReadOptions) -> Message | None:
    """None for an item that nobody saw, such as reasoning."""
    key = name_columns(message, options).text
    role = "role" if message.get("role") and not options.speaker_column else speaker_key
    speaker = speaker_in(message, role) if role else ""
    kind = message.get("type")
    if message.get("channel") == "analysis":
        options.left_out["reasoning parts"] += 1
        return None
    if isinstance(kind, str) and kind != "message" and not message.get("role") and (kind == speaker or not speaker):
        if re.search(r"reasoning|compaction", kind):
            options.left_out["reasoning parts"] += 1
            return None
        if re.search(r"_call|tool|^mcp_|^program", kind) and kind != "tool":
            return Message("tool", "")
        if key is None and side_of(speaker) is None:
            options.left_out["items that are no messages"] += 1
            return None
    hidden = message.get("additional_kwargs")
    fields = {**hidden, **{k: v for k, v in message.items() if v}} if isinstance(hidden, Mapping) else message
    is_call = calls_a_tool(fields)
    if key is None and not is_call and not ("role" in message and message.keys() <= {"role", "refusal", "audio"}):
        raise ValueError(f"has no text: {dict(message)!r:.60}; name its key with --text-column")
    text, extra = content_of(message.get(key or ""), options)
    if is_blank(text):
        audio = fields.get("audio")
        spoken = fields.get("refusal") or (audio.get("transcript") if isinstance(audio, Mapping) else None)
        if not spoken and key == "content" and not extra:
            spoken = message.get("text")
        if isinstance(spoken, str):
            text = spoken
        elif any(fields.get(name) not in (None, "", "[]", []) for name in _MEDIA_KEYS):
            options.left_out["content parts that are not text"] += 1
            extra = extra or "media"
    if is_call:
        options.left_out["tool calls and results"] += 1
    return Message(speaker or None, text, "tool" if is_call else extra)


def content_of(content: Any, options: ReadOptions) -> tuple[str, Extra]:
    if isinstance(content, str) and not content.startswith('[{"'):
        return content, None
    if isinstance(content, int | float) and not isinstance(content, bool):
        return str(content), None
    if isinstance(content, str):  # Parts in a table's cell.
        parts = decoded(content)
        if isinstance(parts, list) and isinstance(parts[0], dict) and parts[0].get("type") in ("text", "tool_use"):
            content = parts
    if isinstance(content, Mapping):
        content = content.get("parts", [content])
    return read_content(content, options.left_out)


def _exchange(user: Any, reply: Any, options: ReadOptions) -> list[Message]:
    asked = [] if user is None else [Message("user", *content_of(user, options))]
    return [*asked, Message("assistant", *content_of(reply, options))]


def _read_pair(pair: Sequence[Any], are_roles: bool, options: ReadOptions) -> list[Message]:
    return [Message(pair[0], *content_of(pair[1], options))] if are_roles else _exchange(pair[0], pair[1], options)


def exchange_keys(item: Record, options: ReadOptions) -> tuple[str | None, str | None] | None:
    """The keys of the user's and the bot's text, if an item holds those in place of a speaker and a text."""
    columns = name_columns(item, options)
    reply = columns.reply or (find_column(item, "system", ()) if columns.user else None)
    if columns.text not in (None, columns.user) or (columns.text and columns.speaker) or item.get("role"):
        return None
    return (columns.user, reply) if (columns.user or reply) and "type" not in item else None


def read_items(items: Sequence[Any], options: ReadOptions) -> list[list[Message]]:
    """The messages in each item of a list: a string, a message, an exchange or a pair."""
    items = [unwrapped(item) if isinstance(item, Mapping) else item for item in items]
    sides = [exchange_keys(item, options) if isinstance(item, Mapping) else None for item in items]
    records = [item for item, keys in zip(items, sides, strict=True) if not keys and isinstance(item, Mapping)]
    speaker_key = find_speaker_key(records, options)
    if speaker_key is None and options.speaker_column != ALTERNATING:
        _refuse_unknown_speakers([item for item in records if name_columns(item, options).text], options)
    are_roles = all(
        isinstance(item[0], str) and plain_name(item[0][:64]) in KNOWN_NAMES for item in items if _is_pair(item)
    )
    read: list[list[Message]] = []
    for number, (item, keys) in enumerate(zip(items, sides, strict=True), 1):
        try:
            if isinstance(item, str) or item is None:
                read.append([Message(None, item or "")])
            elif _is_pair(item):
                read.append(_read_pair(item, are_roles, options))
            elif not isinstance(item, Mapping):
                raise ValueError(f"has no text: {item!r:.60}")
            elif keys:
                exchange = _exchange(item.get(keys[0] or ""), item.get(keys[1] or ""), options)
                if calls_a_tool(item):
                    exchange[-1] = exchange[-1]._replace(extra="tool")
                read.append(exchange if keys[1] else exchange[:-1])
            else:
                message = read_message(item, speaker_key, options)
                read.append([message] if message else [])
        except ValueError as error:
            raise ValueError(f"message {number} {error}".replace(" a message's ", ": ")) from error
    return read


def plain_messages(items: Sequence[Any], options: ReadOptions) -> list[Message] | None:
    """The quick way, for a list of strings or of messages with a `role`, a `content` and nothing else."""
    if all(type(item) is str for item in items):
        return [Message(None, item) for item in items]
    if options.speaker_column or options.text_column:
        return None
    messages = []
    for item in items:
        if type(item) is not dict or len(item) != 2:
            return None
        role, content = item.get("role"), item.get("content")
        if type(role) is not str or type(content) is not str or not role.isalpha() or content.startswith('[{"'):
            return None
        messages.append(Message(role, content))
    return messages


def read_messages(items: Sequence[Any], options: ReadOptions) -> list[Message]:
    return plain_messages(items, options) or [
        message for messages in read_items(items, options) for message in messages
    ]


def _is_pair(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2


def _refuse_unknown_speakers(messages: Sequence[Record], options: ReadOptions) -> None:
    """Messages without speakers alternate, unless some key may name them."""
    if messages and options.speaker_column:
        raise ValueError(f"no message has the key {options.speaker_column!r} (--speaker-column)")
    text = name_columns(messages[0] if messages else (), options).text
    for key in messages[0] if messages else ():
        values = [message.get(key) for message in messages]
        if key == text or _NO_SPEAKER.fullmatch(plain_name(key)):
            continue
        if all(isinstance(value, str | int) for value in values) and 2 <= len(set(values)) <= max(
            2, min(4, len(values) - 1)
        ):
            raise ValueError(
                f"the key {key!r} may name the speakers; if so, pass --speaker-column {key} and --bot-role, "
                f"and if they take turns from the user on, --speaker-column {ALTERNATING}"
            )
