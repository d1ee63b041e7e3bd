"""What the reports keep of each scored dialogue. Of its vectors, that is a path in the plane."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict, cast

from dialoflow.analysis.statistics import Array
from dialoflow.data.results import Result, TurnResult
from dialoflow.data.turns import ROLES, Turn, to_turns
from dialoflow.models.reading import Reading
from dialoflow.reports.columns import Row, columns_of, start_of
from dialoflow.reports.paths import ContextPath, context_path

type ExpectedWords = Callable[[list[Array]], list[list[str]]]


class Transcript(TypedDict):
    """What the page needs only once a conversation is listed or opened."""

    system: str | None
    messages: list[Turn]
    replies: list[TurnResult]
    similarities: list[float]
    reason: str | None  # Why there is no score.
    focus: int | None  # The reply to look at first.
    expected_words: list[str]  # At that reply.
    path: ContextPath | None


@dataclass(slots=True)
class Conversation:
    result: Result
    columns: dict[str, str] = field(default_factory=dict)
    time: int | None = None
    turns: int = 0
    opening: int | None = None  # A hash of the user's first words. None where there is no text.
    transcript: str = ""  # As JSON, which is several times smaller than the objects.


type Systems = Mapping[str, Sequence[Conversation]]


def script_json(value: object) -> str:
    """JSON on one line that cannot end the script element that it stands in."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).replace("<", r"\u003c")


def why_unscored(result: Result) -> str | None:
    return result.get("out_of_scope") or result.get("reason")


def _replies(result: Result) -> list[TurnResult]:
    """Score files of version 0.1 name the bot's turns, and say nothing more of them."""
    bare: list[TurnResult] = [
        {"index": index, "quality": None, "findings": []} for index in result.get("bot_turns", [])
    ]
    return result.get("turns", bare)


def _focus(result: Result) -> int | None:
    """The weakest of the replies with a finding, or else of all."""
    replies, similarities = _replies(result), result.get("similarities", [])

    def weakness(reply: TurnResult) -> tuple[bool, float, float]:
        similarity = similarities[reply["index"]] if reply["index"] < len(similarities) else 0
        return not reply["findings"], reply["quality"] or 0, similarity

    return min(replies, key=weakness)["index"] if replies else None


def _turns(row: Row | None, reading: Reading | None) -> list[Turn]:
    turns = to_turns(cast(list[Turn], row["messages"])) if row else []
    if reading and len(reading.texts) != len(turns):  # The authors' protocol cuts a dialogue in its own way.
        return [{"role": ROLES[at % 2], "content": text} for at, text in enumerate(reading.texts)]
    return turns


def words_at_focus(scored: Sequence[tuple[Result, Reading | None]], expected_words: ExpectedWords) -> list[list[str]]:
    """For many dialogues at once, since the bag-of-words head takes as long to read as a short dialogue to score."""
    influences = {
        place: reading.predicted_influences[focus]
        for place, (result, reading) in enumerate(scored)
        if reading and reading.predicted_influences is not None and (focus := _focus(result)) is not None
    }
    words = dict(zip(influences, expected_words(list(influences.values())), strict=True))
    return [words.get(place, []) for place in range(len(scored))]


def with_transcript(
    result: Result,
    row: Row | None = None,
    by: Sequence[str] = (),
    reading: Reading | None = None,
    expected_words: Sequence[str] = (),
) -> Conversation:
    """All that the page shows of a dialogue. A result from a score file comes without a row."""
    turns, replies, similarities = _turns(row, reading), _replies(result), result.get("similarities", [])
    transcript: Transcript = {
        "system": result.get("system"),
        "messages": turns,
        "replies": replies,
        "similarities": [round(value, 3) for value in similarities],
        "reason": why_unscored(result),
        "focus": _focus(result),
        "expected_words": list(expected_words),
        "path": context_path(reading) if reading else None,
    }
    if row is None:
        return Conversation(result, turns=len(similarities), transcript=script_json(transcript))
    opening = hash(next((turn["content"] for turn in turns if turn["role"] == "user"), ""))
    return Conversation(result, columns_of(row, by), start_of(row), len(turns), opening, script_json(transcript))


def results_of(conversations: Sequence[Conversation]) -> list[Result]:
    return [conversation.result for conversation in conversations]
