"""The reply model's dialogues. Their licences allow any use."""

import random
from itertools import accumulate
from pathlib import Path

from dialoflow.data.spacing import undo_spacing
from dialoflow.data.turns import Turn
from dialoflow.training.rows import TrainingRow
from recipes.findings.corpora import SOURCES, is_held_out, read_turns

# The most words of a source. Uncut, films and bookings would be three quarters of all that the model hears.
_WORDS = {"self_dialogue": 400_000, "star": 30_000, "casino": 20_000, "taskmaster4": 8_000, "mt_bench_101": 60_000}
_VALIDATION_A_SOURCE = 30
# Most dialogues are cut short, so that a small budget hears many of them.
_TURNS, _ONE_WHOLE_IN = 8, 8


def _row(turns: list[Turn], source: str) -> TrainingRow:
    if source.startswith("bst"):  # Half of its turns are pre-tokenised.
        turns = [{"role": turn["role"], "content": undo_spacing(turn["content"])} for turn in turns]
    return {"messages": turns, "source": source}


def read_corpus(data_dir: Path) -> tuple[list[TrainingRow], list[TrainingRow]]:
    """The training and the validation dialogues."""
    training, validation = [], []
    for source in SOURCES:
        dialogues = read_turns(data_dir / source)
        random.Random(0).shuffle(dialogues)
        kept = [turns for turns in dialogues if not is_held_out(turns)]
        if source in _WORDS:
            words = accumulate(sum(len(turn["content"].split()) for turn in turns) for turns in kept)
            kept = kept[: sum(total <= _WORDS[source] for total in words)]
        training += [_row(turns[:_TURNS] if at % _ONE_WHOLE_IN else turns, source) for at, turns in enumerate(kept)]
        validation += [_row(turns, source) for turns in list(filter(is_held_out, dialogues))[:_VALIDATION_A_SOURCE]]
    return training, validation
