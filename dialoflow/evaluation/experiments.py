"""Train several systems alike, and compare their replies: `dialoflow experiments`."""

import json
import logging
import os
import random
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from dialoflow.data.loading import read_dialogues, reply_contexts
from dialoflow.data.options import ReadOptions
from dialoflow.evaluation.flat import load_flat
from dialoflow.evaluation.matching import Context
from dialoflow.evaluation.reply_files import ScoredReplies, evaluation_text, read_test_set, score_file, summarize
from dialoflow.evaluation.results import Evaluation
from dialoflow.models.loading import load_for_replies
from dialoflow.replies.files import PRESETS, reply_to_rows
from dialoflow.reports.history import plot_by_history
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.tables import text_table
from dialoflow.training.recipe import parse_settings
from dialoflow.training.run import RESULTS_FILE, SETTINGS_FILE, Run, changed_settings, run_training

logger = logging.getLogger("dialoflow")

_PAPER = ["--objective", "paper"]
SYSTEMS = {
    "flat": ["--architecture", "dialogpt"],
    "paper": _PAPER,
    "no-influence": [*_PAPER, "--influence_weight", "0"],
    "no-extra-losses": [*_PAPER, "--influence_weight", "0", "--flow_weight", "0"],
    "default": ["--objective", "contrastive"],
}
_PRESET = "dailydialog"
_VALIDATION = ("perplexity", "swap_rate", "effective_rank")


def run_experiments(
    words: Sequence[str],
    test_set: str,
    systems: Sequence[str],
    flat_model: str | None = None,
    test_dialogues: int | None = None,
    meteor: bool = False,
) -> Evaluation:
    """`words` are those of `dialoflow train`. Whatever an earlier call finished is kept."""
    for extra in ("matplotlib", "nltk", *["pycocoevalcap"] * meteor):  # Now, and not after hours of training.
        import_module(extra)
    _, data, args = parse_settings(words)
    if args.world_size > 1 or data.overwrite_output_dir:
        raise ValueError("The experiments run in one process and overwrite nothing. Remove a folder to run it again.")
    folder, test_path = Path(args.output_dir), os.path.join(data.data_dir, test_set)
    contexts = sample_dialogues(read_test_set(test_path, ReadOptions()), test_dialogues, args.seed)
    wanted = {row["id"] for row in contexts}
    histories = [row for row in reply_contexts(read_dialogues(test_path, ReadOptions())) if row["id"] in wanted]

    scored, training = dict[str, ScoredReplies](), dict[str, dict[str, float]]()

    def results(names: Sequence[str]) -> Evaluation:
        found = summarize(contexts, ((name, scored[name]) for name in names), _PRESET)
        for system in found["systems"]:
            system["training"] = training[system["system"]]
        return found

    for name in systems:
        logger.info(f"System: {name}")
        start = ["--model_name_or_path", flat_model] if name == "flat" and flat_model else []
        training[name] = _train([*words, *SYSTEMS[name], *start, "--output_dir", str(folder / name)])
        replies = str(folder / name / f"replies-{len(contexts)}.jsonl")
        model, tokenizer = (load_flat if name == "flat" else load_for_replies)(str(folder / name))
        reply_to_rows(model, tokenizer, histories, PRESETS[_PRESET], replies)
        del model
        scored[name] = score_file(contexts, replies, _PRESET, meteor)
        write_whole(folder / f"{name}.json", json.dumps({"training": training[name], **results([name])}, indent=2))

    found = results(systems)
    write_whole(folder / "comparison.json", json.dumps(found, indent=2))
    plot_by_history(found, str(folder / "history.png"))
    return found


def sample_dialogues(contexts: list[Context], count: int | None, seed: int) -> list[Context]:
    """The contexts of `count` dialogues."""
    owners = [row.get("dialogue_id", row["id"]) for row in contexts]
    dialogues = list(dict.fromkeys(owners))
    chosen = set(random.Random(seed).sample(dialogues, min(count or len(dialogues), len(dialogues))))
    return [row for row, owner in zip(contexts, owners, strict=True) if owner in chosen]


def _train(words: list[str]) -> dict[str, float]:
    run = Run.from_words(words)
    folder = run.folder
    if run.architecture == "head":
        raise ValueError(
            f"The experiments compare replies, so they start from a GPT-2, not {run.model.model_name_or_path}."
        )
    if (folder / SETTINGS_FILE).exists() and (changed := changed_settings(folder, run.identity())):
        raise ValueError(f"{folder} holds a run with another {', '.join(changed)}. Choose another --output_dir.")
    if not (folder / RESULTS_FILE).exists():
        run_training(words)
    return json.loads((folder / RESULTS_FILE).read_text(encoding="utf-8"))


def experiments_text(found: Evaluation) -> str:
    rows = [["validation", *_VALIDATION]]
    for system in found["systems"]:
        values = (system["training"].get(f"eval_{name}") for name in _VALIDATION)
        rows.append([system["system"], *("-" if value is None else f"{value:.3f}" for value in values)])
    return f"{text_table(rows)}\n\n{evaluation_text(found)}"
