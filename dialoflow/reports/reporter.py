"""The work of `score` and `compare` around their figures: keep what `--report`, `--summary` and `--by` need."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from dialoflow.analysis.comparison import Comparison
from dialoflow.analysis.metrics import METRICS
from dialoflow.analysis.score_files import stored_results
from dialoflow.data.files import Source, json_lines, short_name
from dialoflow.models.reading import Reading
from dialoflow.reports.answer import Answer
from dialoflow.reports.columns import Row, columns_of
from dialoflow.reports.conversations import Conversation, Systems, with_transcript, words_at_focus
from dialoflow.reports.groups import breakdown_text
from dialoflow.reports.markdown import markdown_summary
from dialoflow.reports.page import write_page
from dialoflow.reports.wording import validation_warning
from dialoflow.runtime.chunks import chunks
from dialoflow.runtime.files import write_whole

if TYPE_CHECKING:
    from dialoflow.scoring.logs import LogScorer

_DIALOGUES_A_PASS = 64


def is_score_file(path: str) -> bool:
    """Whether `path` holds results and not a log. A pipe cannot be looked into, and is taken to."""
    if not os.path.isfile(path):
        return os.path.exists(path) and not os.path.isdir(path)
    try:
        _, first = next(json_lines(path), (None, None))
    except ValueError:  # Not text, as a Parquet file is not.
        return False
    if not isinstance(first, dict) or "messages" in first:
        return False
    return "signature" in first and not first.keys().isdisjoint(METRICS)


def by_system(conversations: Iterable[Conversation]) -> Systems:
    systems: dict[str, list[Conversation]] = {}
    for conversation in conversations:
        systems.setdefault(conversation.result.get("system", "all"), []).append(conversation)
    return systems


def by_side(sides: Sequence[Sequence[Conversation]], sources: Sequence[str]) -> Systems:
    """The two sides, named for their systems, or else their files, or else their parts in the comparison."""
    systems = [{item.result.get("system") for item in side} for side in sides]
    own_names = [names.pop() if len(names) == 1 else None for names in systems]
    for old, new in (own_names, list(map(short_name, sources))):
        if old and new and old != new:
            return {old: sides[0], new: sides[1]}
    return {"baseline": sides[0], "candidate": sides[1]}


@dataclass
class Reporter:
    """
    Attributes:
        report: Where to write the HTML page.
        summary: Where to write the Markdown summary.
        by: The columns to break the score down by.
        is_main_process: Of several processes that score together, one writes.
    """

    report: str | None = None
    summary: str | None = None
    by: list[str] = field(default_factory=list)
    is_main_process: bool = field(default=True, init=False)
    _warnings: list[str] = field(default_factory=list, init=False)
    _notes: list[str] = field(default_factory=list, init=False)

    @property
    def is_wanted(self) -> bool:
        return bool(self.report or self.summary or self.by)

    def sides(self, sources: Sequence[str], log_scorer: Callable[[], LogScorer]) -> list[list[Conversation]]:
        """The conversations of each score file or log. Only a log calls for the scorer, and so for torch."""
        stored = {source: self.stored(source) for source in sources if is_score_file(source)}
        logs = cache(log_scorer)
        return [stored.get(source) or list(self.scored(logs(), source)) for source in sources]

    def stored(self, path: str) -> list[Conversation]:
        results = stored_results(path)
        if "unvalidated" in results[0]["signature"].split("|") and not self._warnings:
            self._warnings = [validation_warning("it has not passed the swap test")]
        return list(map(with_transcript, results) if self.report else map(Conversation, results))

    def scored(
        self, logs: LogScorer, source: Source, output: str | None = None, overwrite: bool = False, echo: bool = False
    ) -> Iterator[Conversation]:
        from dialoflow.runtime.processes import processes

        latest: list[Reading] = []

        def on_reading(_: Row, reading: Reading) -> None:
            latest[:] = [reading]

        pairs = logs.scored(source, output, overwrite, echo, on_reading=on_reading if self.report else None)
        if not self.report:
            yield from (Conversation(result, columns_of(row, self.by) if self.by else {}) for row, result in pairs)
        else:
            read = ((row, result, latest.pop() if latest else None) for row, result in pairs)
            for chunk in chunks(read, _DIALOGUES_A_PASS):
                # The baselines' scorers expect no words.
                expected: Any = getattr(logs.scorer, "expected_words", lambda _: [])
                words = words_at_focus([(result, reading) for _, result, reading in chunk], expected)
                for (row, result, reading), own in zip(chunk, words, strict=True):
                    yield with_transcript(result, row, self.by, reading, own)
        self.is_main_process = processes().is_main_process
        self._note_checks(getattr(logs.scorer, "unvalidated", None), getattr(logs.scorer, "flow_checks", None) or {})

    def _note_checks(self, unvalidated: str | None, checks: Mapping[str, float]) -> None:
        if unvalidated:
            self._warnings = [validation_warning(unvalidated)]
        elif "swap_rate" in checks:
            self._notes = [
                f"The model preferred the true reply in {checks['swap_rate']:.0%} of {checks['swap_pairs']:,.0f} "
                "swaps of its validation data; chance is 50%."
            ]

    def write(self, systems: Systems, comparison: Comparison | None = None) -> Answer:
        answer = Answer(systems, comparison, list(dict.fromkeys(self.by)), self._warnings, self._notes)
        if self.summary:
            write_whole(self.summary, markdown_summary(answer))
        if self.report:
            write_page(answer, self.report)
        return answer


def with_breakdowns(figures: Mapping[str, object], text: str, answer: Answer) -> tuple[Mapping[str, object], str]:
    """What a command prints as JSON and as text, with the tables of `--by`."""
    if not answer.breakdowns:
        return figures, text
    return {**figures, "by": answer.breakdowns}, "\n\n".join([*map(breakdown_text, answer.breakdowns), text])


def refuse_absent_columns(answer: Answer) -> None:
    """To be called last. Only the last dialogue shows that none has a column, and the scoring should not be lost."""
    if answer.absent_columns:
        known = ", ".join(dict.fromkeys(name for item in answer.conversations for name in item.columns))
        advice = f"The columns are: {known}." if known else "Score files hold no columns; give the logs themselves."
        raise ValueError(f"--by {answer.absent_columns[0]}: no dialogue has this column. {advice}")
