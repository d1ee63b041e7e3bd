"""Dialogues to batches of token ids."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from configuration_dialoflow import IGNORED
from dialoflow.models.inputs import cut_utterances, pad_inputs, pad_rows
from dialoflow.training.rows import Swap, TrainingRow, Utterances, utterances_in
from dialoflow.training.swaps import SWAP_RATE, peers, training_swaps
from tokenization_dialoflow import DialoFlowTokenizer


class Window(NamedTuple):
    """Utterances that a model reads at once.

    Attributes:
        targets: How much of each is learned: none of it, its text, or its text and the end token.
        swaps: The place of an utterance in the window, and the ids that replace it.
    """

    utterances: list[list[int]]
    targets: list[int]
    swaps: list[tuple[int, list[int]]]


@dataclass
class DialoFlowCollator:
    """Makes a batch from rows with `messages`, or with `input_ids` from `apply_chat_template`.

    A dialogue longer than `max_length` is split at utterances into several rows. The model removes the padding before
    any work, so batches need no grouping by length. With the stock `Trainer`, set `remove_unused_columns=False`.

        input_ids   [S1] Hi <eos> [C] [S2] Hello <eos> [C]
        labels      [S1] Hi <eos> [C] [S2] Hello <eos> [C]     the model shifts them and skips the markers
        swap_ids    [S2] Two kilos <eos> [C]                   negatives for the ranking loss,
        swap_turns    1   1    1     1    1                    and the utterance that each replaces

    Attributes:
        swap_rate: The share of replies that get a negative from the batch, where a row brings no `swaps` of its own.
        left_out: Counts of all that was no utterance or was cut.
    """

    tokenizer: DialoFlowTokenizer
    max_length: int | None = None
    swap_rate: float = SWAP_RATE
    left_out: Counter[str] = field(default_factory=Counter)

    def __call__(self, examples: Sequence[TrainingRow]) -> dict[str, Tensor]:
        rows: list[tuple[list[int], ...]] = []
        for example, windows in zip(examples, self.windows(examples), strict=True):
            if "messages" in example:
                rows += map(self._joined, windows)
            else:
                rows.append((list(example["input_ids"]), list(example.get("labels", example["input_ids"])), [], []))
        # A rank with no dialogue left must still take its step, on something without a target.
        ids, labels, swap_ids, swap_turns = zip(*rows or [self._joined(Window([[]], [0], []))], strict=True)
        return pad_inputs(ids, self.tokenizer.pad_token_id) | {
            "labels": pad_rows(labels, IGNORED),
            "swap_ids": pad_rows(swap_ids, self.tokenizer.pad_token_id),
            "swap_turns": pad_rows(swap_turns, -1),
        }

    def windows(self, examples: Sequence[TrainingRow]) -> Iterator[list[Window]]:
        """The windows of each row."""
        if any("messages" not in example and "input_ids" not in example for example in examples):
            raise ValueError("A row has neither `messages` nor `input_ids`. Set `remove_unused_columns=False`.")
        tokenizer, max_length = self.tokenizer, self.max_length or self.tokenizer.model_max_length
        dialogues = [utterances_in(example, self.left_out) for example in examples]
        swaps = self._swaps(examples, dialogues)
        swap_ids = iter(tokenizer.encode_texts([text for chosen in swaps for _, text in chosen], Counter()))
        encoded = tokenizer.encode_dialogues([turns for turns, _ in dialogues], self.left_out)
        for (_, unlearned), whole, chosen in zip(dialogues, encoded, swaps, strict=True):
            texts = cut_utterances(whole, max_length, self.left_out)
            # A cut utterance's `<eos>` is not where the speaker stopped.
            targets = [(len(text) + (text == whole[turn])) * (turn not in unlearned) for turn, text in enumerate(texts)]
            negatives = [(turn, next(swap_ids)) for turn, _ in chosen]
            windows = []
            for start, _, end in tokenizer.windows(texts, max_length):
                inside = [(turn, ids) for turn, ids in negatives if start < turn < end and turn not in unlearned]
                fitting = [
                    (turn - start, ids)
                    for turn, ids in inside
                    if tokenizer.latest([*texts[start:turn], ids], max_length) == 0
                ]
                windows.append(Window(texts[start:end], targets[start:end], fitting))
            yield windows

    def _swaps(self, examples: Sequence[TrainingRow], dialogues: Sequence[Utterances]) -> list[Sequence[Swap]]:
        pool = [(example.get("source"), turns) for example, (turns, _) in zip(examples, dialogues, strict=True)]
        swaps = []
        for example, (source, turns) in zip(examples, pool, strict=True):
            if (chosen := example.get("swaps")) is None:
                others = peers(source, [(origin, other) for origin, other in pool if other and other is not turns])
                chosen = training_swaps(turns, others, self.swap_rate, random.Random(repr(turns)))
            swaps.append(chosen)
        return swaps

    def _joined(self, window: Window) -> tuple[list[int], ...]:
        """The four rows of the table above."""
        labels, swap_ids, swap_turns = list[int](), list[int](), list[int]()
        for turn, (text, targets) in enumerate(zip(window.utterances, window.targets, strict=True)):
            ids = self.tokenizer.join([text], first_turn=turn)
            learned = len(ids) if targets > len(text) else targets and targets + 1
            labels += ids[:learned] + [IGNORED] * (len(ids) - learned)
        for turn, text in window.swaps:
            ids = self.tokenizer.join([text], first_turn=turn)
            swap_ids += ids
            swap_turns += [turn] * len(ids)
        return self.tokenizer.join(window.utterances), labels, swap_ids, swap_turns


def left_out_by(collator: object) -> Counter[str]:
    """A collator of the user's own may count nothing."""
    left_out: Any = getattr(collator, "left_out", None)
    return Counter() if left_out is None else left_out
