"""How often the gate catches a bot with one reply in five broken, and how often it cries wolf."""

import random
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.faults import FAULTS, broken
from benchmarks.measure import Table
from dialoflow import FlowScorer, compare
from dialoflow.analysis.comparison import Comparison
from dialoflow.data.results import Finding, Result
from dialoflow.data.turns import Turn, content_digest, reply_indices
from recipes.findings.corpora import is_held_out, read_turns

LOGS = {"task": ("star",), "chat": ("self_dialogue",), "assistant": ("mt_bench_101", "llm_rubric")}
A_SIDE = 100  # Dialogues, or half of those that are held out.
SPLITS, SPLITS_UNBROKEN = 40, 400


def held_out(data_dir: Path, *sources: str) -> list[list[Turn]]:
    """The distinct dialogues that nothing was fitted on, in an order that has nothing to do with their text."""
    read = (turns for source in sources for turns in read_turns(data_dir / source))
    found = {content_digest(turns): turns for turns in read if is_held_out(turns) and reply_indices(turns)}
    return [found[digest] for digest in sorted(found)]


def _comparisons(old: list[Result], new: list[Result], count: int) -> Iterator[Comparison]:
    """One half of the dialogues as the old bot had them, against the other half as the new one did."""
    half = len(old) // 2
    for seed in range(count):
        order = random.Random(seed).sample(range(len(old)), len(old))
        yield compare([old[index] for index in order[:half]], [new[index] for index in order[half:]])


def _share(hits: list[bool]) -> str:
    return f"{sum(hits) / len(hits):.0%}"


def _row(scorer: FlowScorer, dialogues: list[list[Turn]], old: list[Result], way: Finding) -> list[str]:
    changed = broken(dialogues, way)
    new = scorer.score(changed)
    comparisons = list(_comparisons(old, new, SPLITS))
    found = [
        way in turn["findings"]
        for before, after, result in zip(dialogues, changed, new, strict=True)
        for turn in result["turns"]
        if before[turn["index"]] != after[turn["index"]]
    ]
    worse = [comparison["verdict"] == "worse" for comparison in comparisons]
    named = [comparison["findings"][way]["change"] == "rose" for comparison in comparisons]
    return [way, _share(worse), _share(named), f"{_share(found)} of {len(found)}"]


def run(args: Namespace) -> Table:
    scorer = FlowScorer.from_pretrained()
    table = [["gate", "fault", "called worse", "finding named", "broken replies found"]]
    for name, sources in LOGS.items():
        dialogues = held_out(args.data_dir, *sources)[: 2 * A_SIDE]
        log, old = f"{name}, {len(dialogues) // 2} a side", scorer.score(dialogues)
        table += [[log, *_row(scorer, dialogues, old, way)] for way in FAULTS]
        alarms = sum(comparison["verdict"] == "worse" for comparison in _comparisons(old, old, SPLITS_UNBROKEN))
        table.append([log, "none", f"{alarms / SPLITS_UNBROKEN:.1%}", "", ""])
    return table
