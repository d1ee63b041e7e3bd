"""What the page reads at once: the answer, and a short entry on each conversation to filter and sort by."""

from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

from dialoflow.analysis.metrics import direction
from dialoflow.analysis.observations import metrics_of
from dialoflow.analysis.summary import FindingRate
from dialoflow.data.results import FINDINGS, Finding
from dialoflow.reports.answer import Answer
from dialoflow.reports.columns import value_counts
from dialoflow.reports.conversations import Conversation, why_unscored
from dialoflow.reports.groups import Breakdown, Score, breakdown
from dialoflow.reports.verdicts import Pair, overall_headline, overall_reasons, pairs_of
from dialoflow.reports.wording import METRIC_LABELS, digits_of, finding_label

_NAMING_COLUMNS = ("system", "source", "source_file")
_FEW_VALUES, _SEEN_OFTEN, _UNASKED_BREAKDOWNS = 12, 5, 1


class Metric(TypedDict):
    label: str
    sign: int
    digits: int


class System(TypedDict):
    name: str
    score: Score
    findings: dict[Finding, FindingRate]


class Column(TypedDict):
    name: str
    values: list[str]  # The commonest first.


class Entry(TypedDict):
    key: str  # Unique, and the same in the next report on this log. Links hold it.
    id: str
    system: int
    score: float | None
    findings: list[Finding]
    turns: int
    time: int | None
    columns: dict[int, int]  # A column's number, and that of its value.
    partner: int | None  # The number of the same conversation in another system.
    content: str | None
    has_text: bool


class Figures(TypedDict):
    headline: str
    reasons: list[str]
    warnings: list[str]
    notes: list[str]
    signature: str
    commonest_reason: str | None  # For having no score.
    is_comparison: bool
    metric: Metric
    findings: dict[Finding, dict[str, str]]
    systems: list[System]
    ranking: list[int]
    pairs: list[Pair]
    columns: list[Column]
    breakdowns: list[Breakdown]
    conversations: list[Entry]


def _columns(answer: Answer) -> tuple[list[Column], list[str]]:
    """The columns, the most useful first, and the names of those that split a system into a few large groups."""
    counts = value_counts(conversation.columns for conversation in answer.conversations)
    within = [value_counts(item.columns for item in items) for items in answer.systems.values()]
    varying = {name for system in within for name, values in system.items() if len(values) > 1}
    grouping = [
        name
        for name, values in counts.items()
        if name in varying and len(values) <= min(_FEW_VALUES, values.total() / _SEEN_OFTEN)
    ]
    others = (name for name in counts if name in varying or name not in _NAMING_COLUMNS)
    names = [name for name in dict.fromkeys([*answer.by, *grouping, *others]) if name in counts]
    return [{"name": name, "values": [value for value, _ in counts[name].most_common()]} for name in names], grouping


def _partners(answer: Answer) -> dict[int, int]:
    """Conversations of two systems with one id are a pair if the user began alike, or under `--paired`."""
    is_paired = bool(answer.comparison and answer.comparison["paired"])
    namesakes: dict[tuple[str, int | None], list[tuple[int, int]]] = {}
    for number, (system, conversation) in enumerate(_numbered(answer)):
        if is_paired or conversation.opening is not None:
            key = (str(conversation.result["id"]), None if is_paired else conversation.opening)
            namesakes.setdefault(key, []).append((system, number))
    partners: dict[int, int] = {}
    for members in namesakes.values():
        if len(dict(members)) == len(members) > 1:
            first, second, *others = (number for _, number in members)
            partners |= {first: second} | dict.fromkeys([second, *others], first)
    return partners


def _numbered(answer: Answer) -> Iterator[tuple[int, Conversation]]:
    return ((system, item) for system, items in enumerate(answer.systems.values()) for item in items)


def _entries(answer: Answer, columns: list[Column]) -> Iterator[Entry]:
    names, partners = list(answer.systems), _partners(answer)
    numbers = {column["name"]: at for at, column in enumerate(columns)}
    codes = {column["name"]: {value: at for at, value in enumerate(column["values"])} for column in columns}
    seen: Counter[str] = Counter()
    for number, (system, conversation) in enumerate(_numbered(answer)):
        result = conversation.result
        key = f"{names[system]}/{result['id']}".replace("~", "~~").encode(errors="backslashreplace").decode()
        seen[key] += 1
        yield {
            "key": key if seen[key] == 1 else f"{key}~{seen[key]}",
            "id": str(result["id"]),
            "system": system,
            "score": metrics_of(result).get(answer.metric),
            "findings": list(dict.fromkeys(name for turn in result.get("turns", []) for name in turn["findings"])),
            "turns": conversation.turns,
            "time": conversation.time,
            "columns": {
                numbers[name]: codes[name][text] for name, text in conversation.columns.items() if name in codes
            },
            "partner": partners.get(number),
            "content": result.get("content"),
            "has_text": conversation.opening is not None,
        }


def figures_of(answer: Answer) -> Figures:
    metric, pairs = answer.metric, pairs_of(answer)
    columns, grouping = _columns(answer)
    unasked = [] if answer.by else grouping[:_UNASKED_BREAKDOWNS]
    unscored = (item.result for item in answer.conversations if metrics_of(item.result).get(metric) is None)
    reasons = Counter(map(why_unscored, unscored)).most_common(1)
    numbers = {name: at for at, name in enumerate(answer.systems)}
    return {
        "headline": pairs[0]["headline"]
        if answer.comparison
        else overall_headline(answer, "".join(answer.ranking[:1])),
        "reasons": overall_reasons(answer),
        "warnings": answer.warnings,
        "notes": answer.notes,
        "signature": answer.signature,
        "commonest_reason": reasons[0][0] if reasons else None,
        "is_comparison": answer.comparison is not None,
        "metric": {"label": METRIC_LABELS[metric], "sign": direction(metric), "digits": digits_of(metric)},
        "findings": {name: {"label": finding_label(name), "why": why} for name, why in FINDINGS.items()},
        "systems": [
            {"name": name, "score": answer.scores[name], "findings": answer.summaries[name]["findings"]}
            for name in answer.systems
        ],
        "ranking": [numbers[name] for name in answer.ranking],
        "pairs": pairs,
        "columns": columns,
        "breakdowns": answer.breakdowns + [breakdown(answer.systems, name, metric) for name in unasked],
        "conversations": list(_entries(answer, columns)),
    }
