"""Train the default scorer's head, on dialogues between people and model-written ones. It sees no rating."""

import json
import random
from itertools import accumulate
from pathlib import Path

from dialoflow.data.turns import Turn
from dialoflow.runtime.files import write_whole
from dialoflow.training.run import RESULTS_FILE, run_training
from recipes.findings.corpora import SOURCES, is_held_out, read_turns

_WORDS_A_SOURCE = 400_000
_VALIDATION_A_SOURCE = 150


def _write(path: Path, dialogues: list[list[Turn]]) -> None:
    write_whole(path, "".join(json.dumps({"messages": turns}) + "\n" for turns in dialogues))


def train_head(data_dir: Path, work_dir: Path) -> Path:
    """The folder of the trained head. A stopped run goes on, and a finished one is kept."""
    folder = work_dir / "head"
    if (folder / RESULTS_FILE).exists():
        return folder
    for source in SOURCES:
        dialogues = read_turns(data_dir / source)
        random.Random(0).shuffle(dialogues)
        training = [turns for turns in dialogues if not is_held_out(turns)]
        words = accumulate(sum(len(turn["content"].split()) for turn in turns) for turns in training)
        # The file's name is the source, from which a dialogue's negatives are drawn.
        name = f"{source.removesuffix('.json').replace('/', '_')}.jsonl"
        _write(work_dir / "train" / name, training[: sum(total <= _WORDS_A_SOURCE for total in words)])
        _write(work_dir / "validation" / name, list(filter(is_held_out, dialogues))[:_VALIDATION_A_SOURCE])
    recipe = str(Path(__file__).with_name("head.yaml"))
    places = {"--data_dir": work_dir, "--output_dir": folder, "--states_cache": work_dir / "states"}
    run_training([recipe, *(str(word) for pair in places.items() for word in pair)])
    return folder
