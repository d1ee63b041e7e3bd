"""Run a model over dialogues of any length, in windows that are batched by their tokens."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from dialoflow.models.inputs import cut_utterances, pad_inputs
from tokenization_dialoflow import DialoFlowTokenizer

Item = TypeVar("Item")


@dataclass
class Window:
    """Utterances `start` to `end` of a dialogue. Those before `first_new` are only history."""

    dialogue: int
    start: int
    first_new: int
    end: int
    ids: list[int]


def cover(
    tokenizer: DialoFlowTokenizer, dialogues: Sequence[Sequence[list[int]]], config: Any, left_out: Counter[str]
) -> list[Window]:
    """Windows in which every utterance is new once. A later window repeats a quarter of its length as history."""
    length = config.n_positions
    windows = []
    for index, whole in enumerate(dialogues):
        # Where one window is not enough, two utterances must fit in it: a reply is judged by what came before.
        fits = tokenizer.latest(whole, length) == 0
        utterances = whole if fits else cut_utterances(whole, length // 2, left_out)
        for start, first_new, end in tokenizer.windows(utterances, length, overlap=length // 4):
            windows.append(Window(index, start, first_new, end, tokenizer.join(utterances[start:end])))
    return windows


def by_token_budget[Item](items: Sequence[Item], size: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    """Batches in order, each of at most `budget` tokens or of one item."""
    batch: list[Item] = []
    used = 0
    for item in items:
        if batch and used + size(item) > budget:
            yield batch
            batch, used = [], 0
        batch.append(item)
        used += size(item)
    if batch:
        yield batch


def default_token_budget(device: torch.device) -> int:
    return 2048 if device.type == "cpu" else 32_768


def window_inputs(windows: Sequence[Window], device: torch.device) -> dict[str, torch.Tensor]:
    return {name: tensor.to(device) for name, tensor in pad_inputs([window.ids for window in windows], 0).items()}
