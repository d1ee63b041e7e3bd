"""Conversations in which a reply was regenerated or a message edited, so that they branch."""

from collections.abc import Mapping, Sequence

from dialoflow.data.columns import cell_text, name_columns
from dialoflow.data.conversations.messages import Message
from dialoflow.data.conversations.roles import side_of
from dialoflow.data.options import ReadOptions, Record, find_column

MAX_BRANCHES = 1000  # Each repeats the messages above its fork.
NOT_SHOWN = "messages on branches that were not shown last"
_SHOWN = ("selected", "isselected", "shown", "isshown", "active", "isactive", "current", "iscurrent", "chosen")


def path_to[Node](leaf: Node, parents: Mapping[Node, Node | None]) -> list[Node]:
    path: dict[Node, None] = {}
    node: Node | None = leaf
    while node is not None and node in parents:
        if node in path:
            raise ValueError(f"the message {node!r} is its own ancestor")
        path[node], node = None, parents[node]
    return list(path)[::-1]


def branches(parents: Mapping[str, str | None], current: str | None, options: ReadOptions) -> list[list[str]]:
    """The branch that ends at `current`; without one, every branch."""
    if current:
        if current not in parents:
            raise ValueError(f"its current message {current!r} is not among its messages")
        leaves = [current]
    else:
        inner = set(parents.values())
        leaves = [node for node in parents if node not in inner] or list(parents)[:1]
    if len(leaves) > MAX_BRANCHES:
        raise ValueError(f"it has {len(leaves):,} branches, over the limit of {MAX_BRANCHES:,}")
    paths = [path_to(leaf, parents) for leaf in leaves]
    options.left_out[NOT_SHOWN] += len(parents) - len(set().union(*paths))
    options.note("order", "by each message's parent")
    return paths


def row_branches(
    rows: Sequence[Record], messages: Sequence[Sequence[Message]], current: str | None, options: ReadOptions
) -> list[list[int]] | None:
    """The branches of messages that name their parents, as indices; None if they are no tree."""
    columns = next((found for row in rows[:2] if (found := name_columns(row, options)).parent), None)
    if columns is None or columns.parent is None or columns.message_id is None:
        return None
    ids = [cell_text(row.get(columns.message_id)) for row in rows]
    indices = {name: index for index, name in enumerate(ids)}
    parents = {name: cell_text(row.get(columns.parent)).removesuffix(".0") for name, row in zip(ids, rows, strict=True)}
    children = [indices[name] for name, parent in parents.items() if parent in indices]
    # Some logs only point from each reply to its question.
    goes_on = any(side_of(message.speaker) == "user" for index in children for message in messages[index])
    if not children or not (goes_on or current or len(children) >= len(indices) - 1):
        return None
    if len(indices) < len(rows):
        raise ValueError(f"two of its messages have the same {columns.message_id!r}")
    paths = [[indices[name] for name in path] for path in branches(parents, current, options)]
    if flag := next(filter(None, (find_column(row, None, _SHOWN) for row in rows)), None):
        marks = [cell_text(row.get(flag)).lower() for row in rows]
        ranks = [
            (
                not any(marks[at] in ("false", "0", "no") for at in path),
                sum(marks[at] in ("true", "1", "yes") for at in path),
            )
            for path in paths
        ]
        best, before = max(ranks), set().union(*paths)
        paths = [path for path, rank in zip(paths, ranks, strict=True) if rank == best]
        options.left_out[NOT_SHOWN] += len(before.difference(*paths))
    return paths
