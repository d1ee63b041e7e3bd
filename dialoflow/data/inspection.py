"""What the reader understands of a log: the work behind `dialoflow inspect`."""

from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import TypedDict

from dialoflow.data.files import Source
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions, Topic
from dialoflow.data.turns import Turn, reply_indices
from dialoflow.runtime.tables import printable

_SHOWN_TURNS = 12
_SHOWN_CHARACTERS = 400
_SHOWN_NAMES = 12
_OWN_COLUMNS = ("id", "messages", "raw_turns", "roles_assumed", "started_at")


class FirstConversation(TypedDict):
    id: str
    messages: list[Turn]


class Inspection(TypedDict):
    format: dict[str, int]  # Conversations of each.
    speakers: dict[str, int]  # Messages of each.
    order: dict[str, int]  # Conversations that were ordered in each way.
    conversations: int
    is_whole: bool
    turns: int
    replies: int
    empty_replies: int
    needs_bot_role: int
    started: list[str]  # The earliest and the latest, where the log has times.
    columns: list[str]
    left_out: dict[str, int]
    first: FirstConversation | None


def inspect(source: Source, options: ReadOptions, limit: int | None = None) -> Inspection:
    """Read up to `limit` conversations."""
    understood: Counter[tuple[Topic, str]] = Counter()
    rows = read_dialogues(source, replace(options, understood=understood))
    counts: Counter[str] = Counter()
    columns: dict[str, None] = {}
    started: list[str] = []
    first: FirstConversation | None = None
    for row in islice(rows, limit):
        turns, replies = row["messages"], reply_indices(row["messages"])
        first = first or {"id": row["id"], "messages": turns}
        counts.update(conversations=1, turns=len(turns), replies=len(replies), open=int("roles_assumed" in row))
        counts["empty"] += sum(not turns[index]["content"] for index in replies)
        columns |= dict.fromkeys(row)
        if "started_at" in row:
            started = [min([row["started_at"], *started]), max([row["started_at"], *started])]

    def decisions(topic: Topic) -> dict[str, int]:
        return {decision: count for (about, decision), count in understood.most_common() if about == topic}

    return {
        "format": decisions("format"),
        "speakers": decisions("speakers"),
        "order": decisions("order") or {"as in the file": counts["conversations"]},
        "conversations": counts["conversations"],
        "turns": counts["turns"],
        "replies": counts["replies"],
        "empty_replies": counts["empty"],
        "needs_bot_role": counts["open"],
        "started": started,
        "columns": [name for name in columns if name not in _OWN_COLUMNS],
        "left_out": dict(+options.left_out),
        "first": first,
        "is_whole": next(rows, None) is None,
    }


def _listed(items: list[str]) -> str:
    more = f"; and {len(items) - _SHOWN_NAMES:,} more" if len(items) > _SHOWN_NAMES else ""
    return "; ".join(items[:_SHOWN_NAMES]) + more


def _counted(counts: dict[str, int]) -> str:
    return _listed([f"{what} ({count:,})" for what, count in counts.items()])


def describe(found: Inspection) -> str:
    facts = {
        "Format": _listed(list(found["format"])),
        "Speakers": _counted(found["speakers"]),
        "Order": _counted(found["order"]),
        "Conversations": f"{found['conversations']:,}" + ("" if found["is_whole"] else " so far; --all reads the rest"),
        "Turns": f"{found['turns']:,}",
        "Replies": f"{found['replies']:,}, of which {found['empty_replies']:,} empty",
        "Started": " to ".join(dict.fromkeys(found["started"])),
        "Columns": _listed(found["columns"]),
        "Left out": "; ".join(f"{what}: {count:,}" for what, count in found["left_out"].items()) or "nothing",
    }
    lines = [f"{name:15}{printable(fact, one_line=True)}" for name, fact in facts.items() if fact]
    if count := found["needs_bot_role"]:
        lines += [
            "",
            f"The log does not say who the bot is in {count:,} of these. Name it with --bot-role to score them.",
        ]
    if first := found["first"]:
        lines += ["", f"Conversation {printable(first['id'], one_line=True)}"]
        for turn in first["messages"][:_SHOWN_TURNS]:
            text = turn["content"][:_SHOWN_CHARACTERS] + " [...]" * (len(turn["content"]) > _SHOWN_CHARACTERS)
            speaker = "user" if turn["role"] == "user" else "bot"
            lines.append(f"  {speaker:6}" + (printable(text).replace("\n", "\n" + " " * 8) or "(empty reply)"))
        if (rest := len(first["messages"]) - _SHOWN_TURNS) > 0:
            lines.append(f"  and {rest:,} more turns")
    return "\n".join(lines)
