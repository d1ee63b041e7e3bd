"""The rows that the reader gives, and the turns of rows or lists that a program passes in."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NotRequired, TypedDict

from dialoflow.data.options import DialogueError
from dialoflow.data.turns import Turn, to_turns, without_empty_replies


class Dialogue(TypedDict):
    """A row of a log. It also has the other columns of its record."""

    id: str
    messages: list[Turn]
    source: str
    source_file: NotRequired[str]  # The file's name, where the record has a `source` of its own.
    started_at: NotRequired[str]  # ISO 8601
    roles_assumed: NotRequired[str]  # The speakers, where the log does not say which is the bot.
    raw_turns: NotRequired[list[str]]  # As written, for the authors' protocol.
    turn_references: NotRequired[list[list[str]]]
    context_only_turns: NotRequired[list[int]]


def file_of(row: Mapping[str, Any]) -> Any:
    """The name of a row's file, which gives way where the record has a `source` of its own."""
    return row.get("source_file") or row.get("source")


def utterances_of(dialogues: Iterable[Any], left_out: Counter[str], first_number: int = 1) -> list[list[Turn]]:
    """`turns_of`, without the empty replies, which a model cannot read."""
    return [without_empty_replies(turns, left_out) for turns in turns_of(dialogues, left_out, first_number)]


def turns_of(dialogues: Iterable[Any], left_out: Counter[str], first_number: int = 1) -> list[list[Turn]]:
    """The turns of dialogues that are given as lists, or as rows with `messages`."""
    if isinstance(dialogues, str | Mapping):
        raise ValueError(f"Pass a list of dialogues, not a {type(dialogues).__name__}.")
    found = []
    for number, dialogue in enumerate(dialogues, first_number):
        try:
            is_row = isinstance(dialogue, Mapping) and "messages" in dialogue
            found.append(to_turns(dialogue["messages"] if is_row else dialogue, left_out))
        except ValueError as error:
            raise DialogueError(f"Dialogue {number}: {error}") from error
    return found
