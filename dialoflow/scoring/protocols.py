"""The Flow score's formula, and the authors' way of cutting a dialogue."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from tokenization_dialoflow import MARKERS_PER_UTTERANCE, SILENT_ROLES, message_text

PROTOCOLS = ("default", "authors")
AUTHORS_FIRST_SCORED = 3
_AUTHORS_UTTERANCE_TOKENS = 128
_AUTHORS_DIALOGUE_TOKENS = 1000
_AUTHORS_MARGIN = 10


def flow_score(similarities: Sequence[float]) -> float:
    """2 ^ (-mean ln((s + 1) / 2)). The mix of bases is that of the published scores."""
    return 2 ** -fmean(math.log(max((value + 1) / 2, 1e-12)) for value in similarities)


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
