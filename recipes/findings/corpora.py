"""The real dialogues that the findings are fitted on. Their licences allow any use."""

import random
import zlib
from collections import Counter
from pathlib import Path

from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.data.turns import Turn, content_digest, to_turns
from dialoflow.scoring.findings.text import prose_of, words_of

type Corpora = dict[str, list[list[Turn]]]

# Left out: ji2022, whose bots and users really do what the findings name, and the other rated sets.
SOURCES = (
    "bst/val.json",
    "casino",
    "mt_bench_101",
    "self_dialogue",
    "star",
    "synthetic_persona_chat",
    "taskmaster4",
    "topical_chat/valid_freq.json",
    "topical_chat/valid_rare.json",
)
MOST_DIALOGUES = 5000


def is_held_out(turns: list[Turn]) -> bool:
    """One dialogue in ten is kept for the benchmarks."""
    return zlib.crc32(content_digest(turns).encode()) % 10 == 0


def read_turns(source: Path) -> list[list[Turn]]:
    return [to_turns(row["messages"]) for row in read_dialogues(source, ReadOptions())]


def read_corpora(data_dir: Path) -> Corpora:
    corpora = {name: [turns for turns in read_turns(data_dir / name) if not is_held_out(turns)] for name in SOURCES}
    return {name: random.Random(0).sample(found, min(len(found), MOST_DIALOGUES)) for name, found in corpora.items()}


def common_words(corpora: Corpora) -> list[str]:
    """The words that stand in at least four dialogues, the commonest first."""
    counts = Counter(
        word
        for dialogues in corpora.values()
        for turns in dialogues
        for word in {word for turn in turns for word in words_of(prose_of(turn["content"]))}
        if word.isascii() and word.isalpha()
    )
    return sorted((word for word, count in counts.items() if count >= 4), key=lambda word: (-counts[word], word))
