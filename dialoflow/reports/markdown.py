"""A short verdict in Markdown, for a pull request."""

import re
from collections.abc import Iterator, Sequence

from dialoflow.analysis.comparison import Comparison
from dialoflow.analysis.metrics import direction
from dialoflow.analysis.statistics import without_interval
from dialoflow.analysis.summary import as_percentage
from dialoflow.reports.answer import Answer
from dialoflow.reports.columns import shortened
from dialoflow.reports.groups import Breakdown, breakdown_note, score_text
from dialoflow.reports.verdicts import commonest_findings, overall_headline
from dialoflow.reports.wording import METRIC_LABELS, digits_of, finding_label, plain_reasons, verdict_headline
from dialoflow.runtime.tables import printable, with_interval

_MARKER = "<!-- dialoflow summary -->"  # Lets CI find its earlier comment, and the readers tell this from a log.
_SIGNS = {"better": "✅", "worse": "❌", "no clear difference": "➖"}
_LONGEST_NAME, _MOST_SYSTEMS = 80, 20


def _code(text: str, longest: int = _LONGEST_NAME) -> str:
    """A log's text as a code span: the one place where no forge makes a link, a mention or an emoji of it."""
    shown = printable(shortened(text, longest), one_line=True)
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    pad = " " if not shown or shown != shown.strip("` ") else ""
    return f"{fence}{pad}{shown}{pad}{fence}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', r'\|') for cell in line)} |" for line in lines)


def _metric_title(metric: str) -> str:
    return f"{METRIC_LABELS[metric]}, {'higher' if direction(metric) > 0 else 'lower'} is better [95%]"


def _comparison_parts(answer: Answer, comparison: Comparison) -> Iterator[str]:
    (old, new), digits = map(_code, answer.systems), digits_of(answer.metric)
    yield f"### {_SIGNS[comparison['verdict']]} {verdict_headline(comparison, old, new)}"
    yield "\n".join(f"- {reason}" for reason in plain_reasons(comparison, answer.metric))
    sides = [
        [name, f"{side['dialogues']:,}", f"{side['unused']:,}", with_interval(side, digits)]
        for name, side in ((old, comparison["baseline"]), (new, comparison["candidate"]))
    ]
    difference = [f"Difference [{100 * comparison['confidence']:g}%]", "", ""]
    difference.append(with_interval(comparison["difference"], digits))
    yield _table(["", "Dialogues", "Unused", _metric_title(answer.metric)], [*sides, difference])
    changed = [
        [
            finding_label(name),
            *(as_percentage(without_interval(side["value"])) for side in (rate["baseline"], rate["candidate"])),
            as_percentage(rate["difference"], "+"),
        ]
        for name, rate in comparison["findings"].items()
        if rate["change"] != "no clear change"
    ]
    if changed:
        yield _table(["Share of replies", old, new, f"Difference [{comparison['rate_confidence']:.1%}]"], changed)


def _system_parts(answer: Answer) -> Iterator[str]:
    yield f"### {overall_headline(answer, _code(''.join(answer.ranking[:1])))}"
    rows = []
    for name in answer.ranking[:_MOST_SYSTEMS]:
        summary = answer.summaries[name]
        findings = ", ".join(f"{label} {share:.1%}" for label, share in commonest_findings(summary))
        counts = (f"{count:,}" for count in (summary["dialogues"], summary["unscored"] + summary["out_of_scope"]))
        rows.append([_code(name), *counts, with_interval(answer.scores[name], digits_of(answer.metric)), findings])
    yield _table(["System", "Dialogues", "Not scored", _metric_title(answer.metric), "Findings, of replies"], rows)
    if len(answer.systems) > _MOST_SYSTEMS:
        yield f"Further systems left out: {len(answer.systems) - _MOST_SYSTEMS:,}."


def _breakdown_parts(found: Breakdown, digits: int) -> Iterator[str]:
    rows = [
        [
            "none" if group["value"] is None else _code(group["value"]),
            *(score_text(score, digits) for score in group["scores"][:_MOST_SYSTEMS]),
        ]
        for group in found["groups"]
    ]
    yield _table([_code(found["column"]), *map(_code, found["systems"][:_MOST_SYSTEMS])], rows)
    yield breakdown_note(found)


def markdown_summary(answer: Answer) -> str:
    headline, *parts = _comparison_parts(answer, answer.comparison) if answer.comparison else _system_parts(answer)
    for found in answer.breakdowns:
        parts += _breakdown_parts(found, digits_of(answer.metric))
    warnings = [f"> **{warning}**" for warning in answer.warnings]
    signature = f"Scored with {_code(answer.signature, 500)}."
    return "\n\n".join(filter(None, [_MARKER, headline, *warnings, *parts, signature])) + "\n"
