"""The Flow score's formula, and the authors' way of cutting a dialogue."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy

from dialoflow.data.turns import Turn, reply_indices
from dialoflow.models.reading import Reading
from tokenization_dialoflow import MARKERS_PER_UTTERANCE, SILENT_ROLES, message_text

PROTOCOLS = ("default", "authors")
NO_REPLY = "the bot has no turn after the user's"
AUTHORS_FIRST_SCORED = 3
_AUTHORS_UTTERANCE_TOKENS = 128
_AUTHORS_DIALOGUE_TOKENS = 1000
_AUTHORS_MARGIN = 10
_LEAST_FIT = 0.01  # An empty reply has s = -1, whose logarithm would leave no other turn a say.


def flow_score(similarities: Sequence[float]) -> float:
    """2 ^ (-mean ln((s + 1) / 2)). The mix of bases is that of the published scores."""
    return 2 ** -fmean(math.log(max((value + 1) / 2, _LEAST_FIT)) for value in similarities)


def greeting_length(turns: Sequence[Turn]) -> int:
    """1 if the bot speaks before the user. The model does not read that turn, so that it cannot move a score."""
    return int(bool(turns) and turns[0]["role"] == "assistant")


def with_greeting(turns: Sequence[Turn], reading: Reading) -> Reading:
    """Put the greeting back, as a turn that moves nothing, and give an empty reply the worst similarity there is."""
    greeting = greeting_length(turns)
    texts = [turn["content"] for turn in turns]
    similarities = [0.0] * greeting + reading.similarities
    arrays = (reading.contexts, reading.predicted_influences, reading.vectors)
    return Reading(
        texts,
        reply_indices(turns),
        [value if text else -1.0 for text, value in zip(texts, similarities, strict=True)],
        *(array if array is None or not greeting else numpy.pad(array, ((1, 0), (0, 0))) for array in arrays),
    )


def authors_lines(dialogue: Any) -> list[str]:
    """Every string given, or every line of a transcript, with nothing merged or trimmed."""
    if isinstance(dialogue, Mapping):
        dialogue = dialogue.get("raw_turns") or dialogue["messages"]
    if isinstance(dialogue, str):
        dialogue = dialogue.removesuffix("\n").split("\n")
    texts = [
        turn if isinstance(turn, str) else turn["content"]
        for turn in dialogue
        if isinstance(turn, str) or turn["role"] not in SILENT_ROLES
    ]
    texts = [text if isinstance(text, str) else message_text(text, Counter()) for text in texts]
    return [text.replace("User: ", "").replace("System: ", "") for text in texts]


def authors_cut(utterances: Sequence[list[int]], config: Any, left_out: Counter[str]) -> list[list[int]]:
    limit = min(_AUTHORS_DIALOGUE_TOKENS, config.n_positions)
    kept: list[list[int]] = []
    used = 0
    for whole in utterances[: config.n_flow_positions]:
        text = whole[:_AUTHORS_UTTERANCE_TOKENS]
        if used + len(text) + _AUTHORS_MARGIN > limit:
            break
        left_out["tokens past the authors' cut of an utterance"] += len(whole) - len(text)
        kept.append(text)
        used += len(text) + MARKERS_PER_UTTERANCE
    left_out["lines past the authors' cut of a dialogue"] += len(utterances) - len(kept)
    return kept
