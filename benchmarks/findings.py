"""Each finding's precision on real, unbroken logs, from a model-labelled sample."""

import json
from argparse import Namespace
from collections import Counter, defaultdict
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from benchmarks.gate import held_out
from benchmarks.measure import Table
from dialoflow import FlowScorer
from dialoflow.data.results import FINDINGS, Finding
from dialoflow.data.turns import Turn, content_digest

SOURCES = (
    *("dstc9", "fed", "ji2022", "duo_wow", "llm_rubric", "mt_bench_101", "star", "taskmaster4"),
    *("topical_chat/test_freq.json", "dailydialog/validation.zip"),
)
DIALOGUES = 150  # The most from one source.
SAMPLE = 30  # Replies for each finding.
# For each finding, whether it is right about a reply. A reply is named by its dialogue's digest and its index.
LABELS = Path(__file__).with_name("findings_labels.json")


class Flagged(NamedTuple):
    source: str
    turns: list[Turn]
    index_of_reply: int

    @property
    def key(self) -> str:
        return f"{content_digest(self.turns)}:{self.index_of_reply}"


def flagged_replies(data_dir: Path) -> tuple[dict[Finding, list[Flagged]], int]:
    """The replies that have each finding, and the number of all replies."""
    scorer, flagged, replies = FlowScorer.from_pretrained(), defaultdict(list), 0
    for source in SOURCES:
        # The first dialogues of the large sources served to set the thresholds.
        dialogues = held_out(data_dir, source)
        dialogues = dialogues[DIALOGUES : 2 * DIALOGUES] or dialogues
        for turns, result in zip(dialogues, scorer.score(dialogues), strict=True):
            replies += len(result["turns"])
            for turn in result["turns"]:
                for finding in turn["findings"]:
                    flagged[finding].append(Flagged(source, turns, turn["index"]))
    return flagged, replies


def sample_of(flagged: list[Flagged]) -> list[Flagged]:
    """From each source in turn, and at most two from a dialogue, so that the worst bots do not fill it."""
    by_source: dict[str, list[Flagged]] = defaultdict(list)
    taken: Counter[int] = Counter()
    for reply in flagged:
        taken[id(reply.turns)] += 1
        if taken[id(reply.turns)] <= 2:
            by_source[reply.source].append(reply)
    return [reply for replies in zip_longest(*by_source.values()) for reply in replies if reply][:SAMPLE]


def run(args: Namespace) -> Table:
    labels = json.loads(LABELS.read_text(encoding="utf-8"))
    flagged, replies = flagged_replies(args.data_dir)
    table = [["finding", f"in {replies:,} real replies", "right, model-labelled", "precision", "sampled, no label"]]
    for finding in FINDINGS:
        marks = [labels.get(finding, {}).get(reply.key) for reply in sample_of(flagged[finding])]
        right, unlabelled = marks.count(True), marks.count(None)
        labelled = len(marks) - unlabelled
        precision = f"{right / labelled:.0%}" if labelled else ""
        table.append([finding, str(len(flagged[finding])), f"{right} of {labelled}", precision, str(unlabelled)])
    return table
