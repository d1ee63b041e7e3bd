"""Read a file of replies, and make sure that they answer the contexts at hand."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NotRequired, TypedDict, cast

from dialoflow.data.files import Source, json_lines, text_lines
from dialoflow.data.loading import read_dialogues, reply_contexts
from dialoflow.data.options import ReadOptions, report_left_out
from dialoflow.data.spacing import undo_spacing
from dialoflow.data.turns import Turn, content_digest

logger = logging.getLogger("dialoflow")


class Context(TypedDict):
    """A history to reply to."""

    id: str
    messages: list[Turn]
    dialogue_id: NotRequired[str]  # Where one dialogue gives several contexts.
    references: NotRequired[list[str]]


@dataclass
class _StoredReply:
    where: str
    text: str
    content: str | None  # The `content_digest` of the history. Version 0.1 wrote none.


def read_contexts(source: Source, options: ReadOptions) -> list[Context]:
    contexts = list(reply_contexts(read_dialogues(source, options)))
    report_left_out(options.left_out)
    if not contexts:
        raise ValueError(f"{source}: no dialogue could be read.")
    return cast(list[Context], contexts)


def read_replies(path: str, contexts: Sequence[Context]) -> list[str]:
    """An output of `dialoflow generate`, matched by id and history, or a reply a line in the contexts' order."""
    lines = [line.rstrip("\n") for line in text_lines(path)]
    first = next(filter(str.strip, lines), "")
    if first.startswith("{") and '"reply"' in first:
        return _matched(path, _stored_replies(path), contexts)
    while len(lines) > len(contexts) and not lines[-1].strip():
        lines.pop()
    if len(lines) != len(contexts):
        raise ValueError(f"{path} has {len(lines):,} replies, and the test set has {len(contexts):,} contexts.")
    return lines


def _stored_replies(path: str) -> dict[str, _StoredReply]:
    by_id = {}
    for where, record in json_lines(path):
        if not isinstance(record, dict) or not isinstance(record.get("reply"), str) or "id" not in record:
            raise ValueError(f"{where}: not a record with `id` and `reply`.")
        if str(record["id"]) in by_id:
            raise ValueError(f"{where}: a second reply to {record['id']}.")
        by_id[str(record["id"])] = _StoredReply(where, record["reply"], record.get("content"))
    return by_id


def _matched(path: str, by_id: dict[str, _StoredReply], contexts: Sequence[Context]) -> list[str]:
    if missing := [row["id"] for row in contexts if row["id"] not in by_id]:
        raise ValueError(f"{path} has no reply to {len(missing):,} contexts, such as {missing[0]}.")
    respaced = cache(undo_spacing)

    def answers(reply: _StoredReply, history: list[Turn]) -> bool:
        # A test set is read as it is written, and `generate` undoes DailyDialog's spacing unless it is told not to.
        return reply.content in (None, content_digest(history)) or reply.content == content_digest(
            {"role": turn["role"], "content": respaced(turn["content"])} for turn in history
        )

    for row in contexts:
        if not answers(by_id[row["id"]], row["messages"]):
            raise ValueError(
                f"{by_id[row['id']].where}: this reply to {row['id']} was written for another history. "
                "Name the file that `dialoflow generate` read, with the same reading flags."
            )
    unused = by_id.keys() - {row["id"] for row in contexts}
    if untied := sum(reply.content is None for reply in by_id.values()):
        if unused:  # The only sign that such a file can give.
            raise ValueError(f"{path} also answers {min(unused)}, so it was written for another file of contexts.")
        logger.warning(f"{path}: {untied:,} replies have no `content`, so they are matched by their ids alone.")
    if unused:
        logger.warning(f"Left out of {path}: replies to other contexts: {len(unused):,}")
    return [by_id[row["id"]].text for row in contexts]
