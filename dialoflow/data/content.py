"""What a message showed its reader: its text and refusals, without reasoning, tool calls or pictures."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

type Extra = Literal["tool", "media"] | None

FENCES = ("```", "~~~")
_VISIBLE = re.compile(r"[^\s\x00-\x1f\x7f\xad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\u2800\u3164\ufe0f\ufeff]")
_REASONING_PART = re.compile(r"reasoning|thinking|thought|summary_text|compaction", re.IGNORECASE)
_TOOL_PART = re.compile(r"tool|function_?(call|response)|_call$|_call_output$", re.IGNORECASE)
_REASONING_TAG = re.compile(r"\s*<(think|thinking|reasoning)>.*?(</\1>|\Z)", re.DOTALL)
_REASONING_END = re.compile(r"\n</think>[^\S\n]*(\n|\Z)")


def is_blank(text: str) -> bool:
    """Whether a reader would see nothing."""
    return not "!" <= text < "\x7f" and _VISIBLE.search(text) is None  # Most text opens with a visible character.


def trimmed(text: str) -> str:
    """Without the space around it, but for the indentation of a first line of code."""
    text = text.rstrip()
    bare = text.lstrip()
    if bare == text:
        return text
    indentation = text[: -len(bare)].rpartition("\n")[2]
    is_block = not indentation.replace("    ", "").strip("\t") or "\n " in bare or "\n\t" in bare
    return indentation + bare if is_block else bare


def joined(texts: list[str]) -> str:
    """Trimmed texts as one. Code keeps lines of its own."""
    pieces = texts[:1]
    for text in texts[1:]:
        is_code = text.startswith((*FENCES, " ", "\t")) or pieces[-1].endswith(FENCES)
        pieces += ["\n" if is_code else " ", text]
    return "".join(pieces)


def without_reasoning(text: str, left_out: Counter[str]) -> str:
    """A reply without the `<think>` blocks that open it. A block that never closes took the whole reply."""
    reply = text[_end_of_blocks(text) :]
    # Some chat templates open the block in the prompt, so that the reply only closes it.
    end = _REASONING_END.search(reply)
    if end and reply.count("think>") == 1 and not any(fence in reply[: end.start()] for fence in FENCES):
        reply = reply[_end_of_blocks(reply, end.end()) :]
    if len(reply) < len(text):
        left_out["reasoning parts"] += 1
    return reply


def _end_of_blocks(text: str, start: int = 0) -> int:
    while block := _REASONING_TAG.match(text, start):
        start = block.end()
    return start


def read_content(content: Any, left_out: Counter[str]) -> tuple[str, Extra]:
    """The text of a string or a list of typed parts, and what else there was."""
    if content is None or isinstance(content, str):
        return content or "", None
    if not isinstance(content, list | tuple):
        raise ValueError(f"a message's content must be text, not {type(content).__name__}")
    texts: list[str] = []
    extra: Extra = None
    for part in content:
        kind, text = _kind_and_text(part)
        if _REASONING_PART.search(kind):
            left_out["reasoning parts"] += 1
        elif _TOOL_PART.search(kind):
            left_out["tool calls and results"] += 1
            extra = "tool"
        elif not isinstance(text, str):
            left_out["content parts that are not text"] += 1
            extra = extra or "media"
        elif not is_blank(text):
            texts.append(trimmed(text))
    return joined(texts), extra


def _kind_and_text(part: Any) -> tuple[str, Any]:
    if not isinstance(part, Mapping):
        return "text", "" if part is None else part
    if part.get("thought") is True:
        return "thought", None
    # Without a type, the key names it. Parquet gives every part all the keys, with nulls.
    kind = str(part.get("type") or part.get("content_type") or " ".join(_keys_unless_text(part)))
    if kind == "text-plain":  # LangChain's attached file
        return kind, None
    if kind == "fallback":  # Anthropic's mark of a change of model
        return kind, ""
    text = next((part[key] for key in ("text", "refusal", "transcript") if part.get(key) is not None), None)
    if text is None and kind in ("text", "input_text", "output_text", "refusal", "transcription"):
        text = part.get("content") or ""
    return kind, text.get("value") if isinstance(text, Mapping) else text


def _keys_unless_text(part: Mapping[str, Any]) -> list[str]:
    if part.get("text") is not None:
        return ["text"]
    return [key for key, value in part.items() if value is not None and key != "thoughtSignature"]
