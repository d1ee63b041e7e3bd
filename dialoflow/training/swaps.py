"""Choose the utterances that stand in for real ones in the ranking loss and the swap test."""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from dialoflow.data.turns import Turn
from dialoflow.training.rows import Swap, TrainingRow, utterances_in

SWAP_RATE = 0.3
OWN_SHARE = 0.4
POOL_DIALOGUES = 256
TESTED_TURN = 3


def peers(source: str | None, pool: Sequence[tuple[str | None, Sequence[Turn]]]) -> list[Sequence[Turn]]:
    """The pool's dialogues from this source, or else all. Another corpus would give a swap away by its style alone."""
    return [dialogue for origin, dialogue in pool if origin == source] or [dialogue for _, dialogue in pool]


def training_swaps(
    dialogue: Sequence[Turn], others: Sequence[Sequence[Turn]], rate: float, generator: random.Random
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


def tested_swap(dialogue: Sequence[Turn], other: Sequence[Turn]) -> list[Swap]:
    """The fourth utterance of another dialogue for the fourth of this one; in a shorter one, the last."""
    turn = min(TESTED_TURN, len(dialogue) - 1)
    text = other[min(turn, len(other) - 1)]["content"]
    return [(turn, text)] if turn > 0 and text != dialogue[turn]["content"] else []


def with_swaps(rows: Iterable[TrainingRow], rate: float | None, seed: str) -> Iterator[TrainingRow]:
    """Add `swaps` to each row: for training at `rate`, or for the swap test if that is None.

    They come from the dialogues before it, so they depend on the order and the seed, and not on the batches.
    For training, a row that brings its own keeps them.
    """
    generator = random.Random(seed)
    pool: deque[tuple[str | None, list[Turn]]] = deque(maxlen=POOL_DIALOGUES)
    for row in rows:
        dialogue = utterances_in(row).turns
        others = peers(row.get("source"), pool)
        if rate is None:
            swaps = tested_swap(dialogue, generator.choice(others)) if others and dialogue else []
        elif row.get("swaps") is None:
            swaps = training_swaps(dialogue, others, rate, generator)
        else:
            swaps = list(row["swaps"])
        yield {**row, "swaps": swaps}
        if dialogue:
            pool.append((row.get("source"), dialogue))
