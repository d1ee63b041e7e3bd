"""Messages to the turns of a dialogue. Unlike a model's utterances, turns keep a reply that came back empty."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

ROLES = ("user", "assistant")
SILENT_ROLES = ("system", "developer", "tool", "function")
_VISIBLE = re.compile(r"[^\s\x00-\x1f\x7f\xad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\u2800\u3164\ufe0f\ufeff]")


class Turn(TypedDict):
    role: str
    content: str


def is_blank(text: str) -> bool:
    """Whether a reader would see nothing."""
    return _VISIBLE.search(text) is None


def _text_and_other_parts(content: Any) -> tuple[str, int]:
    if content is None or isinstance(content, str):
        return content or "", 0
    if not isinstance(content, list | tuple):
        raise ValueError(f"a message's content must be text, not {type(content).__name__}")
    parts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
    texts = [part for part in parts if isinstance(part, str)]
    return " ".join(texts), len(parts) - len(texts)


def to_turns(dialogue: Iterable[Any], left_out: Counter[str] | None = None) -> list[Turn]:
    """Alternating user and assistant turns. What is no turn is counted in `left_out`.

    A turn is empty only where the bot answered a user with nothing: no text, no tool call and no picture.
    """
    if isinstance(dialogue, str | Mapping) or not isinstance(dialogue, Iterable):
        raise ValueError(f"a dialogue is a list of messages or of strings, not a {type(dialogue).__name__}")
    left_out = Counter() if left_out is None else left_out
    turns: list[tuple[str, list[str]]] = []
    for index, message in enumerate(dialogue):
        if isinstance(message, str):
            message = {"role": ROLES[index % 2], "content": message}
        if not isinstance(message, Mapping) or "role" not in message or not {"content", "tool_calls"} & message.keys():
            raise ValueError(f"message {index + 1} is neither a string nor has `role` and `content`")
        role, (text, other_parts) = message["role"], _text_and_other_parts(message.get("content"))
        if other_parts:
            left_out["content parts that are not text"] += other_parts
        if role in SILENT_ROLES:
            left_out["system and tool messages"] += 1
            if role in ("tool", "function") and turns and not turns[-1][1]:
                turns.pop()  # The message before a tool's result was its call.
        elif role not in ROLES:
            raise ValueError(f"message {index + 1} has the role {role!r}; use 'user' and 'assistant'")
        elif not is_blank(text):
            if not turns or turns[-1][0] != role:
                turns.append((role, []))
            turns[-1][1].append(text.strip())
        elif message.get("tool_calls") or message.get("function_call"):
            left_out["system and tool messages"] += 1
        elif role == "assistant" and not other_parts and turns and turns[-1][0] == "user":
            turns.append((role, []))
        else:
            left_out["empty turns"] += 1
    return [{"role": role, "content": " ".join(texts)} for role, texts in turns]


def reply_indices(turns: Sequence[Turn]) -> list[int]:
    """The bot's turns that answer a user. A greeting before the user has spoken is no reply."""
    return [index for index, turn in enumerate(turns) if index and turn["role"] == "assistant"]


def content_digest(turns: Iterable[Turn]) -> str:
    """Names what was said, so that a result can be tied to its dialogue and copies can be told."""
    said = json.dumps([[turn["role"], turn["content"]] for turn in turns])
    return hashlib.sha256(said.encode()).hexdigest()[:16]
