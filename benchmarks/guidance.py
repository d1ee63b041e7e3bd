"""Whether the Flow module makes replies better than flat GPT-2's, for models that were trained alike.

Each approach's settings are chosen by NIST-4 on some dialogues of the multi-reference set. Each system's best approach
is then scored on other dialogues. All is kept in the systems' folders, so a second run goes on where the first stopped.
"""

import argparse
import json
import random
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.approaches import APPROACHES, Settings, Writer, choose_settings, writing_of
from dialoflow import load_for_replies, use_int8
from dialoflow.data.loading import read_dialogues, reply_contexts
from dialoflow.data.options import ReadOptions
from dialoflow.evaluation.experiments import sample_dialogues
from dialoflow.evaluation.flat import load_flat
from dialoflow.evaluation.matching import Context
from dialoflow.evaluation.reply_files import evaluation_text, read_test_set, score_texts, summarize
from dialoflow.reports.history import plot_by_history
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.tables import text_table


class System:
    """`found` has, for each approach, its settings, its figures in tuning, and perhaps its replies to the test."""

    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.name, self.path = folder.name, folder / "approaches.json"
        self.found: dict[str, Any] = json.loads(self.path.read_bytes()) if self.path.exists() else {}
        config = json.loads((folder / "config.json").read_bytes())
        self.is_flat, self.follows_plans = config["model_type"] == "gpt2", config.get("plan_rate")
        self.model, self.tokenizer = (load_flat if self.is_flat else load_for_replies)(str(folder))
        if args.int8:
            use_int8(self.model)
        rows = reply_contexts(read_dialogues(str(args.test_set), ReadOptions()))
        self.histories = {row["id"]: row["messages"] for row in rows}

    def _writer(self, contexts: list[Context]) -> Callable[[Settings], list[Any]]:
        return Writer(self.model, self.tokenizer, [self.histories[row["id"]] for row in contexts])

    def tune(self, contexts: list[Context], names: list[str]) -> None:
        write = self._writer(contexts)

        @cache
        def figures(items: frozenset[tuple[str, Any]]) -> dict[str, float]:
            replies = write(dict(items))
            nist = score_texts(contexts, replies, "dailydialog", False).overall["nist_4"]
            return {"nist_4": nist, "words": fmean(len(reply.split()) for reply in replies)}

        for name in names:
            approach = APPROACHES[name]
            is_usable = (
                self.follows_plans if "surprise" in approach.fixed else not (approach.needs_flow and self.is_flat)
            )
            if is_usable and name not in self.found:
                start = self.found[approach.parent]["settings"] if approach.parent else {}
                settings = choose_settings(approach, start, lambda tried: figures(frozenset(tried.items()))["nist_4"])
                self.found[name] = {"settings": settings, **figures(frozenset(settings.items()))}
                write_whole(self.path, json.dumps(self.found))

    def test(self, contexts: list[Context]) -> dict[str, list[str]]:
        """The replies of the best approach, and then of those that only rank its samples in another way."""
        ranked = sorted(self.found, key=lambda name: -self.found[name]["nist_4"])
        best, write = writing_of(self.found[ranked[0]]["settings"]), self._writer(contexts)
        names = [name for name in ranked if writing_of(self.found[name]["settings"]) == best]
        for entry in map(self.found.__getitem__, names):
            if len(entry.get("replies", ())) != len(contexts):
                entry["replies"] = write(entry["settings"])
                write_whole(self.path, json.dumps(self.found))
        return {f"{self.name}: {name}": self.found[name]["replies"] for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guidance", description=__doc__)
    parser.add_argument("test_set", type=Path, help="multireftest.json")
    parser.add_argument("systems", type=Path, nargs="+", help="their folders, the flat system's first")
    parser.add_argument("--test-dialogues", type=int, default=460, help="of 1,000; with 0, it only tunes")
    parser.add_argument("--tuning-contexts", type=int, default=300)
    parser.add_argument("--approaches", nargs="+", default=list(APPROACHES), choices=APPROACHES)
    parser.add_argument("--int8", action="store_true", help="write the replies of all systems in int8")
    args = parser.parse_args()

    contexts = read_test_set(str(args.test_set), ReadOptions())
    test = sample_dialogues(contexts, args.test_dialogues or parser.get_default("test_dialogues"), 42)
    tested = {row["id"] for row in test}
    tuning = random.Random(0).sample([row for row in contexts if row["id"] not in tested], args.tuning_contexts)
    table, written = [[f"{len(tuning)} tuning contexts", "NIST-4", "words", "settings"]], dict[str, list[str]]()
    for system in (System(folder, args) for folder in args.systems):
        system.tune(tuning, args.approaches)
        for name, entry in system.found.items():
            figures = f"{entry['nist_4']:.2f}", f"{entry['words']:.1f}"
            table.append([f"{system.name}: {name}", *figures, str(entry["settings"])])
        if args.test_dialogues:
            written |= system.test(test)
    print(text_table(table))
    if written:
        scored = ((name, score_texts(test, replies, "dailydialog", True)) for name, replies in written.items())
        found, folder = summarize(test, scored, "dailydialog"), args.systems[0].parent
        write_whole(folder / "comparison.json", json.dumps(found, indent=2))
        plot_by_history(found, str(folder / "history.png"))
        print(f"\n{evaluation_text(found)}")


if __name__ == "__main__":
    main()
