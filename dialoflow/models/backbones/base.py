"""What all backbones share: their contract, the encoding of users' text, and batches of like length."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Protocol

from tokenizers import AddedToken, Encoding, Tokenizer
from torch import Tensor
from transformers import PreTrainedModel

from dialoflow.data.turns import Turn
from dialoflow.models.inputs import pad_rows

type Swap = tuple[int, str]  # The index of an utterance, and the text that replaces it.

CUT_CHARACTERS = "characters of turns longer than the backbone reads"
_CHARACTERS_A_TOKEN = 16  # Prose has about 4. No more of a text than this allows is tokenised.


def history_for(length: int, window: Sequence[int], room: int) -> int:
    """How many of a window's utterances stay when one more comes: all that fit, or else a quarter of the room."""
    if sum(window) + length <= room:
        return len(window)
    return max(1, sum(total <= room // 4 for total in accumulate(reversed(window))))


def windows(lengths: Sequence[int], room: int) -> Iterator[tuple[int, int, int]]:
    """`(start, first_new, end)` for lengths of at most half the room. Those before `first_new` are only history."""
    start = first_new = 0
    for turn, length in enumerate(lengths):
        if (kept := history_for(length, lengths[start:turn], room)) < turn - start:
            yield start, first_new, turn
            start, first_new = turn - kept, turn
    if lengths:
        yield start, first_new, len(lengths)


class StateFollower(Protocol):
    def add(self, turn: Turn) -> Tensor:
        """The state of this turn, after those so far."""

    def undo(self) -> None:
        """Forget the turn that was just added."""


class Backbone(ABC):
    """Gives each utterance a state of `width` numbers.

    Attributes:
        batch_tokens: The most tokens in a pass through `model`, with their padding. By default, to suit the device.
    """

    model: PreTrainedModel
    encode: TextEncoder
    width: int
    batch_tokens: int | None = None

    @abstractmethod
    def states(
        self, dialogues: Sequence[Sequence[Turn]], swaps: Sequence[Sequence[Swap]], left_out: Counter[str]
    ) -> list[Tensor]:
        """For each dialogue, in fp32: a row for each utterance, then one for each swap, read in that one's place."""

    @abstractmethod
    def follow(self, left_out: Counter[str]) -> StateFollower:
        """Gives the states of one dialogue, a turn at a time."""

    def batches(self, lengths: Sequence[int], budget: int | None = None) -> Iterator[list[int]]:
        """Indices of rows of like length, whose padded tokens keep to a budget."""
        budget = budget or self.batch_tokens or (1024 if self.model.device.type == "cpu" else 16_384)
        batch: list[int] = []
        for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
            if batch and ((len(batch) + 1) * lengths[batch[0]] > budget or lengths[index] < 0.75 * lengths[batch[0]]):
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch

    def padded(self, rows: Sequence[Sequence[int]], value: int = 0) -> Tensor:
        return pad_rows(rows, value).to(self.model.device)


class TextEncoder:
    """Encodes at most `limit` tokens of a text, in which a control token stays text. It takes `tokenizer` over."""

    def __init__(self, tokenizer: Tokenizer, limit: int) -> None:
        if limit < 1:
            raise ValueError("max_length leaves no room for text.")
        # Some vocabularies do not mark all their control tokens, such as `<think>`, as special.
        added = tokenizer.get_added_tokens_decoder().values()
        unmarked = [token.content for token in added if not token.special and re.fullmatch(r"<.+>", token.content)]
        tokenizer.add_special_tokens([AddedToken(text, special=True) for text in unmarked])
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer, self.limit = tokenizer, limit

    def __call__(self, texts: Sequence[str], left_out: Counter[str]) -> dict[str, Encoding]:
        """The encoding of each distinct text. A cut is counted as often as its text stands in `texts`."""
        self.tokenizer.encode_special_tokens = True  # Copying forgets it.
        copies = Counter(texts)
        # Half a surrogate pair, which JSON allows, is no text to a tokenizer.
        starts = [text[: self.limit * _CHARACTERS_A_TOKEN].encode(errors="replace").decode() for text in copies]
        encodings = self.tokenizer.encode_batch(starts, add_special_tokens=False)
        for (text, count), start, encoding in zip(copies.items(), starts, encodings, strict=True):
            read = len(start)
            if len(encoding) > self.limit:
                read = encoding.offsets[self.limit][0]
                encoding.truncate(self.limit)
            if read < len(text):
                left_out[CUT_CHARACTERS] += count * (len(text) - read)
        return dict(zip(copies, encodings, strict=True))
