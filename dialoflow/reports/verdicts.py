"""The answers that the page can open with: the gate's verdict on each pair of systems, or a line on all of them."""

from itertools import permutations
from typing import NotRequired, TypedDict

from dialoflow.analysis.comparison import Comparison, compare
from dialoflow.analysis.summary import SystemSummary
from dialoflow.reports.answer import Answer
from dialoflow.reports.conversations import results_of
from dialoflow.reports.wording import METRIC_LABELS, digits_of, finding_label, plain_reasons, verdict_headline

MOST_COMPARED_SYSTEMS = 12  # Pairs grow with the square. Beyond this, each system is compared with the best alone.
_FINDINGS_NAMED = 3


class Pair(TypedDict):
    """Two systems by their numbers, with their comparison or the reason why there is none."""

    baseline: int
    candidate: int
    comparison: NotRequired[Comparison]
    headline: NotRequired[str]
    reasons: NotRequired[list[str]]
    refusal: NotRequired[str]


def _pair(answer: Answer, baseline: int, candidate: int) -> Pair:
    names = list(answer.systems)
    old, new = names[baseline], names[candidate]
    try:
        comparison = answer.comparison or compare(results_of(answer.systems[old]), results_of(answer.systems[new]))
    except ValueError as error:  # Too few dialogues, which is no reason to withhold the rest of the page.
        return {"baseline": baseline, "candidate": candidate, "refusal": str(error)}
    return {
        "baseline": baseline,
        "candidate": candidate,
        "comparison": comparison,
        "headline": verdict_headline(comparison, old, new),
        "reasons": plain_reasons(comparison, answer.metric),
    }


def pairs_of(answer: Answer) -> list[Pair]:
    numbers = range(len(answer.systems))
    if answer.comparison:
        return [_pair(answer, 0, 1)]
    if len(numbers) <= MOST_COMPARED_SYSTEMS:
        return [_pair(answer, *pair) for pair in permutations(numbers, 2)]
    best = list(answer.systems).index(answer.ranking[0])
    return [_pair(answer, best, other) for other in numbers if other != best]


def overall_headline(answer: Answer, best: str) -> str:
    """`best` is how to write the name of the best system."""
    score = answer.scores[answer.ranking[0]] if answer.systems else None
    if score is None or score["value"] is None:
        return "No conversation could be scored"
    if len(answer.systems) > 1:
        return f"{best} has the best mean of {len(answer.systems)} systems"
    return f"{METRIC_LABELS[answer.metric]} of {best}: {score['value']:.{digits_of(answer.metric)}f}"


def commonest_findings(summary: SystemSummary) -> list[tuple[str, float | None]]:
    """Their labels and shares of replies."""
    rates = sorted(summary["findings"].items(), key=lambda item: -item[1]["replies"])[:_FINDINGS_NAMED]
    return [(finding_label(name), rate["value"]) for name, rate in rates if rate["replies"]]


def overall_reasons(answer: Answer) -> list[str]:
    if len(answer.systems) != 1:
        return ["A lead may be chance. Choose two systems above for a verdict."] if answer.systems else []
    (summary,) = answer.summaries.values()
    found = [f"“{label}” in {share:.1%} of replies." for label, share in commonest_findings(summary)]
    return found or (["No reply has a finding."] if summary["replies"] else [])
