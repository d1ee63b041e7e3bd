"""Dialogues to batches."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from configuration_dialoflow import IGNORED
from dialoflow.models.inputs import cut_utterances, pad_inputs, pad_rows
from dialoflow.training.swaps import SWAP_RATE, peers, training_swaps
from tokenization_dialoflow import DialoFlowTokenizer, to_utterances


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

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        tokenizer = self.tokenizer
        max_length = self.max_length or tokenizer.model_max_length
        dialogues = [to_utterances(self._messages(example), self.left_out) for example in examples]
        swaps = [example.get("swaps") for example in examples]
        pool = [(example.get("source"), dialogue) for example, dialogue in zip(examples, dialogues, strict=True)]
        for index, (source, dialogue) in enumerate(pool):
            if swaps[index] is None:
                others = peers(source, [(origin, other) for origin, other in pool if other and other is not dialogue])
                swaps[index] = training_swaps(dialogue, others, self.swap_rate, random.Random(repr(dialogue)))
        swap_texts = iter(tokenizer.encode_texts([text for chosen in swaps for _, text in chosen or []]))

        rows, labels, swap_ids, swap_turns = (list[list[int]]() for _ in range(4))
        for example, whole, chosen in zip(examples, tokenizer.encode_dialogues(dialogues), swaps, strict=True):
            if "messages" not in example:
                rows.append(list(example["input_ids"]))
                labels.append(list(example.get("labels", example["input_ids"])))
                swap_ids.append([])
                swap_turns.append([])
                continue
            utterances = cut_utterances(whole, max_length, self.left_out)
            unlearned = example.get("context_only_turns") or ()
            encoded_swaps = [(turn, next(swap_texts)) for turn, _ in chosen or []]
            for start, _, end in tokenizer.windows(utterances, max_length):
                rows.append(tokenizer.join(utterances[start:end]))
                labels.append([])
                for turn in range(start, end):
                    ids = tokenizer.join([utterances[turn]], first_turn=turn - start)
                    # A cut utterance's `<eos>` is not where the speaker stopped.
                    learned = 0 if turn in unlearned else len(ids) - 2 * (len(utterances[turn]) < len(whole[turn]))
                    labels[-1] += ids[:learned] + [IGNORED] * (len(ids) - learned)
                swap_ids.append([])
                swap_turns.append([])
                for turn, text in encoded_swaps:
                    if not start < turn < end or turn in unlearned:
                        continue
                    if tokenizer.latest([*utterances[start:turn], text], max_length) == 0:
                        ids = tokenizer.join([text], first_turn=turn - start)
                        swap_ids[-1] += ids
                        swap_turns[-1] += [turn - start] * len(ids)
        if not rows:  # A rank with no dialogue left must still take its step, on something without a target.
            rows, swap_ids, swap_turns = [tokenizer.join([[]])], [[]], [[]]
            labels = [[IGNORED] * len(rows[0])]
        return pad_inputs(rows, tokenizer.pad_token_id) | {
            "labels": pad_rows(labels, IGNORED),
            "swap_ids": pad_rows(swap_ids, tokenizer.pad_token_id),
            "swap_turns": pad_rows(swap_turns, -1),
        }

    @staticmethod
    def _messages(example: Mapping[str, Any]) -> Any:
        if "messages" not in example and "input_ids" not in example:
            raise ValueError("A row has neither `messages` nor `input_ids`. Set `remove_unused_columns=False`.")
        return example.get("messages", [])
