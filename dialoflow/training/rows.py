"""A dialogue as training sees it."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, TypedDict

from dialoflow.data.turns import Turn, to_turns, without_empty_replies
from dialoflow.models.backbones.base import Swap as Swap


class TrainingRow(TypedDict, total=False):
    """It has `messages`, or else `input_ids` from `apply_chat_template` and perhaps their `labels`."""

    messages: Sequence[Turn] | Sequence[str]
    source: str
    context_only_turns: Sequence[int]
    swaps: Sequence[Swap]
    input_ids: Sequence[int]
    labels: Sequence[int]


class Utterances(NamedTuple):
    turns: list[Turn]
    context_only: set[int]  # Those that are read and not learned.


def utterances_in(row: TrainingRow, left_out: Counter[str] | None = None) -> Utterances:
    """The turns without the empty replies, which are counted. The user's turns around one become one utterance."""
    left_out = Counter() if left_out is None else left_out
    turns, unlearned = to_turns(row.get("messages", []), left_out), set(row.get("context_only_turns") or ())
    spoken = groupby((index for index, turn in enumerate(turns) if turn["content"]), lambda index: turns[index]["role"])
    context_only = {place for place, (_, indices) in enumerate(spoken) if unlearned.intersection(indices)}
    return Utterances(without_empty_replies(turns, left_out), context_only)
