"""One conversation id under two systems is two conversations."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from dialoflow.data.columns import cell_text, name_columns
from dialoflow.data.conversations.conversation import is_instruction
from dialoflow.data.conversations.times import as_number
from dialoflow.data.options import ReadOptions, Record, find_column

_VERSIONS = (
    *("model", "modelname", "variant", "version", "botversion", "bot", "botname", "botid", "systemname", "systemid"),
    *("arm", "experiment", "run", "runid", "release"),
)


def system_in(row: Record, options: ReadOptions) -> str:
    """The system's name, without what differs where it is typed by hand."""
    name = row.get(options.system_column)
    if name is None:
        name = row.get(find_column(row, options.system_column, ()) or "")
    return "" if is_instruction(name) else unicodedata.normalize("NFKC", cell_text(name)).casefold().rstrip(".")


def versions_apart(
    rows: Sequence[Record], texts: Sequence[str], options: ReadOptions
) -> list[tuple[list[int], Record]]:
    """The indices of each conversation, and the columns to add.

    A column such as `model` may also change within a conversation, so it divides only rows that start again.
    """
    turn = name_columns(rows[0], options).turn
    for column in filter(None, (find_column(rows[0], name, ()) for name in _VERSIONS) if len(rows) > 1 else ()):
        groups: dict[str, list[int]] = {}
        for index, row in enumerate(rows):
            groups.setdefault(cell_text(row.get(column)), []).append(index)
        if len(groups) < 2 or "" in groups:
            continue
        if turn:
            openings = [{min(as_number(rows[index].get(turn)) or 0 for index in group)} for group in groups.values()]
            start_again = len(set().union(*openings)) == 1
        else:
            start_again = any(len({texts[group[end]] for group in groups.values()}) == 1 for end in (0, -1))
        if start_again:
            return [(group, {} if system_in(rows[0], options) else {"system": name}) for name, group in groups.items()]
    column = find_column(rows[0], options.system_column, ()) or ""
    spellings = Counter(cell_text(row.get(column)) for row in rows if system_in(row, options))
    return [(list(range(len(rows))), {column: spellings.most_common()[0][0]} if len(spellings) > 1 else {})]
