"""What a run found, from which the page and the Markdown summary are written."""

from dataclasses import dataclass, field
from functools import cached_property

from dialoflow.analysis.comparison import Comparison
from dialoflow.analysis.metrics import direction
from dialoflow.analysis.summary import SystemSummary, summarise
from dialoflow.reports.conversations import Conversation, Systems
from dialoflow.reports.groups import Breakdown, Score, breakdown, metric_of, score_of


@dataclass
class Answer:
    """
    Attributes:
        systems: With a `comparison`, its baseline and its candidate.
        by: The columns to break the score down by.
        warnings: What a reader must know before trusting the figures.
        notes: Small print.
    """

    systems: Systems
    comparison: Comparison | None = None
    by: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def conversations(self) -> list[Conversation]:
        return [conversation for conversations in self.systems.values() for conversation in conversations]

    @cached_property
    def metric(self) -> str:
        return metric_of(self.systems)

    @property
    def signature(self) -> str:
        return self.conversations[0].result["signature"] if self.conversations else ""

    @cached_property
    def scores(self) -> dict[str, Score]:
        return {name: score_of(conversations, self.metric) for name, conversations in self.systems.items()}

    @cached_property
    def summaries(self) -> dict[str, SystemSummary]:
        results = (item.result | {"system": name} for name, items in self.systems.items() for item in items)
        return {summary["system"]: summary for summary in summarise(results)["systems"]}

    @cached_property
    def ranking(self) -> list[str]:
        """The best system first, and those without a score last."""
        values = {name: score["value"] for name, score in self.scores.items()}
        return sorted(values, key=lambda name: (values[name] is None, -direction(self.metric) * (values[name] or 0)))

    @cached_property
    def absent_columns(self) -> list[str]:
        return [name for name in self.by if not any(name in item.columns for item in self.conversations)]

    @cached_property
    def breakdowns(self) -> list[Breakdown]:
        return [breakdown(self.systems, name, self.metric) for name in self.by if name not in self.absent_columns]
