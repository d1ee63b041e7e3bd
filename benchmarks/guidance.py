"""Whether the Flow module makes replies better than flat GPT-2's, for the systems of `dialoflow experiments`.

Each approach's settings are chosen by NIST-4 on some dialogues of the multi-reference set, and scored on the others.
Replies are kept in the systems' folders, so a second run only scores them.
"""

import argparse
import json
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.approaches import APPROACHES, Settings, Writer, choose_settings
from dialoflow import load_for_replies
from dialoflow.data.loading import read_dialogues, reply_contexts
from dialoflow.data.options import ReadOptions
from dialoflow.evaluation.experiments import sample_dialogues
from dialoflow.evaluation.flat import load_flat
from dialoflow.evaluation.matching import Context
from dialoflow.evaluation.reply_files import evaluation_text, read_test_set, score_texts, summarize
from dialoflow.runtime.files import write_whole

TEST_DIALOGUES = 700  # Of 1,000.
_COMPARED = ("flat", "default", "plans")  # The other systems get beam search alone.


def write_replies(folder: Path, test_set: Path, tuning: list[Context], test: list[Context]) -> dict[str, Any]:
    """For each approach: its chosen settings, their NIST-4 in tuning, and its replies to `test`."""
    path, system = folder / "approaches.json", folder.name
    found: dict[str, Any] = json.loads(path.read_bytes()) if path.exists() else {}
    wanted = [name for name, approach in APPROACHES.items() if system != "flat" or not approach.needs_flow]
    wanted = [name for name in wanted if system == "plans" or "surprise" not in APPROACHES[name].choices]
    missing = [name for name in (wanted if system in _COMPARED else ["beam 5"]) if name not in found]
    if not missing:
        return found
    model, tokenizer = (load_flat if system == "flat" else load_for_replies)(str(folder))
    histories = {row["id"]: row["messages"] for row in reply_contexts(read_dialogues(str(test_set), ReadOptions()))}
    tune, answer = (Writer(model, tokenizer, [histories[row["id"]] for row in part]) for part in (tuning, test))

    @cache
    def nist(items: frozenset[tuple[str, Any]]) -> float:
        return score_texts(tuning, tune(dict(items)), "dailydialog", False).overall["nist_4"]

    def score(settings: Settings) -> float:
        return nist(frozenset(settings.items()))

    for name in missing:
        approach = APPROACHES[name]
        settings = choose_settings(approach, found[approach.parent]["settings"] if approach.parent else {}, score)
        found[name] = {"settings": settings, "tuning": score(settings), "replies": answer(settings)}
        write_whole(path, json.dumps(found))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guidance", description=__doc__)
    parser.add_argument("test_set", type=Path, help="multireftest.json")
    parser.add_argument("systems", type=Path, nargs="+", help="their folders, the flat system's first")
    parser.add_argument("--test-dialogues", type=int, default=TEST_DIALOGUES)
    parser.add_argument("--tuning-contexts", type=int, help="default: all of the other dialogues")
    parser.add_argument("--write-only", action="store_true", help="do not score, which needs Java")
    args = parser.parse_args()

    contexts = read_test_set(str(args.test_set), ReadOptions())
    test = sample_dialogues(contexts, args.test_dialogues, 42)
    tested = {row["id"] for row in test}
    tuning = [row for row in contexts if row["id"] not in tested][: args.tuning_contexts]
    written = {
        f"{folder.name}: {name}": entry
        for folder in args.systems
        for name, entry in write_replies(folder, args.test_set, tuning, test).items()
    }
    for name, entry in written.items():
        print(f"{name}: NIST-4 {entry['tuning']:.3f} on {len(tuning)} tuning contexts with {entry['settings']}")
    if args.write_only:
        return
    flat = [name for name in written if name.startswith(f"{args.systems[0].name}:")]
    baseline = max(flat, key=lambda name: written[name]["tuning"])
    names = [baseline, *(name for name in written if name != baseline)]
    scored = ((name, score_texts(test, written[name]["replies"], "dailydialog", True)) for name in names)
    found = summarize(test, scored, "dailydialog")
    write_whole(args.systems[0].parent / "approaches.json", json.dumps(found, indent=2))
    print(evaluation_text(found))


if __name__ == "__main__":
    main()
