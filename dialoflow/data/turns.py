"""Messages to the turns of a dialogue. Unlike a model's utterances, turns keep a reply that came back empty."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from dialoflow.data.content import Extra, joined, read_content, trimmed, without_reasoning
from dialoflow.data.content import is_blank as is_blank

ROLES = ("user", "assistant")
SILENT_ROLES = ("system", "developer", "tool", "function")
_CALL_KEYS = ("tool_calls", "function_call")


class Turn(TypedDict):
    role: str
    content: str


def _read_message(message: Any, index: int, left_out: Counter[str]) -> tuple[str, str, Extra]:
    if isinstance(message, str):
        return ROLES[index % 2], message, None
    is_message = (type(message) is dict or isinstance(message, Mapping)) and "role" in message
    if not is_message or ("content" not in message and not any(key in message for key in (*_CALL_KEYS, "refusal"))):
        raise ValueError(f"message {index + 1} is neither a string nor has `role` and `content`")
    text, extra = read_content(message.get("content"), left_out)
    if len(message) > 2:
        if any(message.get(key) for key in _CALL_KEYS):
            left_out["tool calls and results"] += 1
            extra = "tool"
        if isinstance(message.get("refusal"), str) and is_blank(text):
            text = message["refusal"]
    return message["role"], text, extra


def to_turns(dialogue: Iterable[Any], left_out: Counter[str] | None = None) -> list[Turn]:
    """Alternating user and assistant turns. What is no turn is counted in `left_out`.

    A turn is empty only where the bot answered a user with nothing: no text, no tool call and no picture.
    """
    if isinstance(dialogue, str | Mapping) or not isinstance(dialogue, Iterable):
        raise ValueError(f"a dialogue is a list of messages or of strings, not a {type(dialogue).__name__}")
    left_out = Counter() if left_out is None else left_out
    return merge_messages((_read_message(message, index, left_out) for index, message in enumerate(dialogue)), left_out)


def merge_messages(messages: Iterable[tuple[str, str, Extra]], left_out: Counter[str]) -> list[Turn]:
    """`to_turns` for messages that have been read: each one's role, its text and what else it held."""
    turns: list[tuple[str, list[str]]] = []
    showed_media = False
    for index, (role, text, extra) in enumerate(messages):
        if role == "assistant" and "<" in text:
            text = without_reasoning(text, left_out)
        if role in ROLES and not is_blank(text):
            if not turns or turns[-1][0] != role:
                turns.append((role, []))
            turns[-1][1].append(trimmed(text))
            showed_media = False
            continue
        if role in SILENT_ROLES:
            left_out["system and tool messages"] += 1
        elif role not in ROLES:
            raise ValueError(f"message {index + 1} has the role {role!r}; use 'user' and 'assistant'")
        is_media_reply = role == "assistant" and extra == "media"
        if role in ("tool", "function") or extra == "tool" or is_media_reply:
            showed_media = showed_media or is_media_reply
            if turns and not turns[-1][1]:
                turns.pop()  # The empty message before this was not yet the bot's answer.
        elif role == "assistant" and turns and turns[-1][0] == "user" and not showed_media:
            turns.append((role, []))
        elif role in ROLES and not extra:
            left_out["empty turns"] += 1
    return [{"role": role, "content": texts[0] if len(texts) == 1 else joined(texts)} for role, texts in turns]


def without_empty_replies(turns: Iterable[Turn], left_out: Counter[str]) -> list[Turn]:
    """The utterances that a model reads. The user's turns around an empty reply become one."""
    spoken = []
    for turn in turns:
        if turn["content"]:
            spoken.append(turn)
        else:
            left_out["empty turns"] += 1
    return to_turns(spoken)


def reply_indices(turns: Sequence[Turn]) -> list[int]:
    """The bot's turns that answer a user. A greeting before the user has spoken is no reply."""
    return [index for index, turn in enumerate(turns) if index and turn["role"] == "assistant"]


def content_digest(turns: Iterable[Turn]) -> str:
    """Names what was said, so that a result can be tied to its dialogue and copies can be told."""
    said = json.dumps([[turn["role"], turn["content"]] for turn in turns])
    return hashlib.sha256(said.encode()).hexdigest()[:16]
