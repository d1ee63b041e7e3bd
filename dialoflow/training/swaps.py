"""Choose the utterances that stand in for real ones in the ranking loss and the swap test."""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokenization_dialoflow import Message, to_utterances

Swap = tuple[int, str]  # The index of an utterance, and the text that replaces it.

SWAP_RATE = 0.3
OWN_SHARE = 0.4
POOL_DIALOGUES = 256
TESTED_TURN = 3


def peers(source: Any, pool: Sequence[tuple[Any, Sequence[Message]]]) -> list[Sequence[Message]]:
    """The pool's dialogues from this source, or else all. Another corpus would give a swap away by its style alone."""
    return [dialogue for origin, dialogue in pool if origin == source] or [dialogue for _, dialogue in pool]


def training_swaps(
    dialogue: Sequence[Message], others: Sequence[Sequence[Message]], rate: float, generator: random.Random
) -> list[Swap]:
    """Replies from other dialogues, and from this one, which teach that repeats and disorder are wrong."""
    swaps = []
    for turn in range(1, len(dialogue)):
        if generator.random() < rate:
            own = not others or generator.random() < OWN_SHARE
            donor = dialogue if own else generator.choice(others)
            text = donor[generator.randrange(0 if own else min(1, len(donor) - 1), len(donor))]["content"]
            if text != dialogue[turn]["content"]:
                swaps.append((turn, text))
    return swaps


def tested_swap(dialogue: Sequence[Message], other: Sequence[Message]) -> list[Swap]:
    """The fourth utterance of another dialogue for the fourth of this one; in a shorter one, the last."""
    turn = min(TESTED_TURN, len(dialogue) - 1)
    text = other[min(turn, len(other) - 1)]["content"]
    return [(turn, text)] if turn > 0 and text != dialogue[turn]["content"] else []


def with_swaps(rows: Iterable[dict[str, Any]], rate: float | None, seed: str) -> Iterator[dict[str, Any]]:
    """Add `swaps` to each row: for training at `rate`, or for the swap test if that is None.

    They come from the dialogues before it, so they depend on the order and the seed, and not on the batches.
    """
    generator = random.Random(seed)
    pool: deque[tuple[Any, list[Message]]] = deque(maxlen=POOL_DIALOGUES)
    for row in rows:
        dialogue = to_utterances(row.get("messages", []))
        others = peers(row.get("source"), pool)
        if rate is not None:
            swaps = training_swaps(dialogue, others, rate, generator)
        else:
            swaps = tested_swap(dialogue, generator.choice(others)) if others and dialogue else []
        yield {**row, "swaps": swaps}
        if dialogue:
            pool.append((row.get("source"), dialogue))
