"""Token ids to the padded inputs of a model."""

from collections import Counter
from collections.abc import Sequence

import numpy
import torch
from torch import Tensor

from tokenization_dialoflow import MARKERS_PER_UTTERANCE
from tokenization_dialoflow import encode_ends as encode_ends

CUT_TOKENS = "tokens of turns longer than the window"


def pad_rows(rows: Sequence[Sequence[int]], value: int, left: bool = False) -> Tensor:
    padded = numpy.full((len(rows), max(1, *map(len, rows))), value, dtype=numpy.int64)
    for target, row in zip(padded, rows, strict=True):
        start = len(target) - len(row) if left else 0
        target[start : start + len(row)] = row
    return torch.from_numpy(padded)


def pad_inputs(rows: Sequence[Sequence[int]], pad_token_id: int, left: bool = False) -> dict[str, Tensor]:
    ids = pad_rows(rows, -1, left)
    return {"input_ids": ids.masked_fill(ids < 0, pad_token_id), "attention_mask": (ids >= 0).long()}


def dialogpt_ids(utterances: Sequence[Sequence[int]], end: int) -> list[int]:
    """Each utterance, then the end token. One more stands first, so that the first word is predicted too."""
    return [end, *(token for text in utterances for token in (*text, end))]


def cut_utterances(utterances: Sequence[list[int]], max_length: int, left_out: Counter[str]) -> list[list[int]]:
    """Cut what no window of `max_length` tokens can hold, and count it."""
    longest = max_length - MARKERS_PER_UTTERANCE
    if longest < 1:
        raise ValueError(f"A window of {max_length} tokens has no room for text.")
    if lost := sum(max(len(text) - longest, 0) for text in utterances):
        left_out[CUT_TOKENS] += lost
    return [text[:longest] for text in utterances]
