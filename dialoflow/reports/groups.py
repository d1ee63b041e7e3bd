"""Each system's score within each value of a column: `--by intent`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypedDict

from dialoflow.analysis.metrics import label
from dialoflow.analysis.observations import deciding_metric, distinct, metric_estimate, observe
from dialoflow.analysis.statistics import Estimate
from dialoflow.reports.conversations import Conversation, Systems
from dialoflow.runtime.tables import text_table, with_interval

MOST_GROUPS = 30


class Score(Estimate):
    """A mean with its 95% interval, in which copies of a dialogue count once."""

    dialogues: int  # All that were read.


class Group(TypedDict):
    value: str | None  # None stands for the dialogues without one.
    scores: list[Score | None]  # A system.


class Breakdown(TypedDict):
    column: str
    metric: str
    systems: list[str]
    groups: list[Group]  # The largest first.
    other_groups: int  # How many rarer values are left out.


def metric_of(systems: Systems) -> str:
    return deciding_metric([observe(item.result) for conversations in systems.values() for item in conversations])


def score_of(conversations: Sequence[Conversation], metric: str) -> Score:
    observations = distinct(observe(conversation.result) for conversation in conversations)
    return {"dialogues": len(conversations), **metric_estimate(observations, metric)}


def breakdown(systems: Systems, column: str, metric: str) -> Breakdown:
    members: dict[str | None, dict[str, list[Conversation]]] = defaultdict(lambda: defaultdict(list))
    for name, conversations in systems.items():
        for conversation in conversations:
            members[conversation.columns.get(column)][name].append(conversation)
    largest = sorted(members.items(), key=lambda item: -sum(map(len, item[1].values())))[:MOST_GROUPS]
    groups: list[Group] = [
        {"value": value, "scores": [score_of(group[name], metric) if name in group else None for name in systems]}
        for value, group in largest
    ]
    return {
        "column": column,
        "metric": label(metric),
        "systems": list(systems),
        "groups": groups,
        "other_groups": len(members) - len(groups),
    }


def score_text(score: Score | None, digits: int = 4) -> str:
    return f"{with_interval(score, digits)} ({score['dialogues']:,})" if score else ""


def breakdown_note(found: Breakdown) -> str:
    others = f" Rarer values left out: {found['other_groups']:,}." if found["other_groups"] else ""
    return f"Mean {found['metric']} [95%] (dialogues).{others}"


def breakdown_text(found: Breakdown) -> str:
    rows = [[group["value"] or "(none)", *map(score_text, group["scores"])] for group in found["groups"]]
    return f"{text_table([[found['column'], *found['systems']], *rows])}\n{breakdown_note(found)}"
