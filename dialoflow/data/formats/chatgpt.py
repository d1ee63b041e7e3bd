"""`conversations.json` of ChatGPT's data export: a tree of messages, and the leaf that was on the screen."""

import re
from typing import Any

from dialoflow.data.columns import cell_text
from dialoflow.data.conversations.conversation import Conversation, numbered
from dialoflow.data.conversations.log import Format, Log, expect, one_by_one
from dialoflow.data.conversations.messages import Message, content_of
from dialoflow.data.conversations.trees import branches
from dialoflow.data.options import ReadOptions, Record

_CITATION = re.compile(" ?\ue200(?:file)?cite\ue202[^\ue200\ue201]*\ue201|【\\d+(?::\\d+)?†[^【】]*】")


def _messages(node: Record, options: ReadOptions) -> list[Message]:
    if not (message := expect(node.get("message"), dict, "message")):
        return []
    role = cell_text(expect(message.get("author"), dict, "author").get("role"))
    content = expect(message.get("content"), dict, "content")
    kind = cell_text(content.get("content_type"))
    if kind in ("thoughts", "reasoning_recap") or message.get("channel") == "analysis":
        options.left_out["reasoning parts"] += 1
        return []
    is_hidden = expect(message.get("metadata"), dict, "metadata").get("is_visually_hidden_from_conversation")
    if is_hidden or kind.endswith("editable_context"):
        return [Message("system", "")]
    if role == "tool" or message.get("recipient") not in (None, "all"):
        return [Message("tool", "")]
    text, extra = content_of(content, options)
    return [Message(role, _CITATION.sub("", text), extra)]


def _conversations(record: Any, log: Log) -> list[Conversation]:
    record = expect(record, dict, "record")
    nodes = {name: expect(node, dict, "node") for name, node in expect(record.get("mapping"), dict, "mapping").items()}
    if not nodes:
        raise ValueError("it has no `mapping` of messages")
    parents = {name: cell_text(node.get("parent")) for name, node in nodes.items()}
    name = cell_text(record.get("conversation_id") or record.get("id"))
    columns = {key: record[key] for key in ("title", "default_model_slug", "gizmo_id") if record.get(key)}
    started_at = log.calendar.iso(record.get("create_time"))
    return numbered(
        [
            Conversation([m for node in path for m in _messages(nodes[node], log.options)], name, columns, started_at)
            for path in branches(parents, cell_text(record.get("current_node")), log.options)
        ]
    )


FORMAT = Format(
    "ChatGPT export",
    applies=lambda log: isinstance(log.first.get("mapping"), dict) and "messages" not in log.first,
    read=lambda log: one_by_one(log.records, lambda record: _conversations(record, log)),
)
