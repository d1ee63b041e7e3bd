"""The gate: whether a candidate's results are worse or better than a baseline's. docs/comparing.md has the rules."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, TypedDict

import numpy

from dialoflow.analysis.differences import Change, Difference, mean_difference, rate_difference
from dialoflow.analysis.intervals import MIN_FOR_INTERVAL, Estimate, without_interval
from dialoflow.analysis.metrics import direction, label
from dialoflow.analysis.observations import (
    Observation,
    deciding_metric,
    distinct,
    hits_and_sizes,
    metric_estimate,
    observe,
    values_of,
)
from dialoflow.analysis.statistics import Array, rate_estimate
from dialoflow.analysis.summary import as_percentage
from dialoflow.data.results import FINDINGS, Finding, Result
from dialoflow.runtime.tables import printable, text_table, with_interval

type Verdict = Literal["better", "worse", "no clear difference"]
type Sides = Sequence[Sequence[Observation]]
type Counts = Sequence[tuple[Array, Array]]  # The hits and sizes of each side.

FALSE_ALARMS = 0.03  # The most that all tests together may raise. The rates share what the metric leaves.
_METRIC_TAIL, _METRIC_TAIL_WITHOUT_FINDINGS = 0.0125, 0.025


class Side(Estimate):
    """A side's mean of the metric, with its 95% interval."""

    dialogues: int  # In that mean.
    unused: int  # All others: these three kinds, and those without a scored partner.
    copies: int
    unscored: int
    out_of_scope: int


class RateChange(TypedDict):
    baseline: Estimate
    candidate: Estimate
    difference: Estimate
    change: Change
    dialogues_needed: int | None  # A side, to confirm a rise that is likely but not clear.


class Comparison(TypedDict):
    verdict: Verdict
    reasons: list[str]  # Sentences for people.
    metric: str
    baseline: Side
    candidate: Side
    difference: Estimate
    confidence: float  # Of that difference's interval.
    findings: dict[Finding, RateChange]  # Shares of replies. Empty where the results have no `turns`.
    coverage: dict[str, RateChange]  # The shares of dialogues that are `unscored` and `out_of_scope`.
    rate_confidence: float  # Of the intervals of the rates' differences.
    dialogues_needed: int | None  # A side, where there is no clear difference.
    paired: bool
    signature: str | None


def _common_signature(results: Iterable[Result]) -> str | None:
    signatures = {result.get("signature") for result in results}
    if len(signatures) > 1:
        raise ValueError(
            f"These scores were made differently and cannot be compared: {sorted(map(str, signatures))}. "
            "Score both logs again, with one model and the same settings."
        )
    return next(iter(signatures), None)


def _pairs(sides: Sides) -> Sides:
    """The dialogues whose id stands on both sides, without the pairs that repeat an earlier pair's dialogue."""
    old, new = by_id = [{item.id: item for item in side} for side in sides]
    if any(len(unique) < len(side) for unique, side in zip(by_id, sides, strict=True)):
        raise ValueError("An id stands twice on one side, so the dialogues cannot be paired.")
    first: dict[Hashable, Observation] = {}
    second: dict[Hashable, Observation] = {}
    for name in sorted(old.keys() & new.keys()):
        if old[name].key not in first and new[name].key not in second:
            first[old[name].key], second[new[name].key] = old[name], new[name]
    return list(first.values()), list(second.values())


def _unpaired_notes(sides: Sides) -> list[str]:
    old, new = ({item.id for item in side} for side in sides)
    alone = {"baseline": len(old - new), "candidate": len(new - old)}
    return [f"Left out of the {name} for having no partner: {count:,}." for name, count in alone.items() if count]


def _independent(sides: Sides, paired: bool) -> Sides:
    return _pairs(sides) if paired else [distinct(side) for side in sides]


def _scored(sides: Sides, metric: str, paired: bool) -> Sides:
    if not paired:
        return [[item for item in side if item.values.get(metric) is not None] for side in sides]
    pairs = [pair for pair in zip(*sides, strict=True) if all(item.values.get(metric) is not None for item in pair)]
    return [old for old, _ in pairs], [new for _, new in pairs]


def _side(read: Sequence[Observation], scored: Sequence[Observation], metric: str) -> Side:
    return {
        "dialogues": len(scored),
        "unused": len(read) - len(scored),
        "copies": len(read) - len(distinct(read)),
        "unscored": sum(item.is_unscored(metric) for item in read),
        "out_of_scope": sum(item.out_of_scope for item in read),
        **metric_estimate(scored, metric),
    }


def _coverage_counts(sides: Sides, metric: str) -> dict[str, Counts]:
    flags = {
        "unscored": [[item.is_unscored(metric) for item in side] for side in sides],
        "out_of_scope": [[item.out_of_scope for item in side] for side in sides],
    }
    return {name: [(numpy.array(side, float), numpy.ones(len(side))) for side in both] for name, both in flags.items()}


def _finding_counts(sides: Sides, finding: Finding) -> Counts:
    return [hits_and_sizes(side, finding) for side in sides]


def _tail_for_each(tests: Iterable[Counts], budget: float) -> float:
    """Bonferroni's share. A rate that next to no dialogue has cannot raise an alarm, and takes none."""
    return budget / max(1, sum(sum((hits > 0).sum() for hits, _ in counts) >= MIN_FOR_INTERVAL for counts in tests))


def _rate_change(counts: Counts, paired: bool, tail: float, margin: float) -> RateChange:
    difference = rate_difference(counts[0], counts[1], paired)
    change = difference.change(tail, margin) if difference else "no clear change"
    is_likely = difference and change == "no clear change" and difference.change(0.05, margin) == "rose"
    needed = difference.to_show(tail, margin) if difference and is_likely else None
    return {
        "baseline": rate_estimate(*counts[0]),
        "candidate": rate_estimate(*counts[1]),
        "difference": difference.estimate(tail) if difference else without_interval(),
        "change": change,
        "dialogues_needed": needed[1] if needed else None,
    }


def _with_change[Name](rates: dict[Name, RateChange], change: Change) -> list[Name]:
    return [name for name, rate in rates.items() if rate["change"] == change]


def _rate_sentences(comparison: Comparison, change: Change) -> list[str]:
    return [
        f"{name} {change} from {rate['baseline']['value']:.1%} to {rate['candidate']['value']:.1%} of {unit}."
        for unit, rates in (("replies", comparison["findings"]), ("dialogues", comparison["coverage"]))
        for name, rate in rates.items()
        if rate["change"] == change
    ]


def _explain(comparison: Comparison, difference: Difference | None, change: Change, margin: float) -> None:
    """Put the deciding `reasons` before the notes that are there, and fill in `dialogues_needed`."""
    metric, old, new = comparison["metric"], comparison["baseline"], comparison["candidate"]
    notes, reasons = comparison["reasons"], _rate_sentences(comparison, "rose")
    comparison["reasons"] = reasons
    if change != "no clear change":
        reasons.append(f"{metric} {change} from {old['value']:.4f} to {new['value']:.4f}.")
    reasons += _rate_sentences(comparison, "fell") + notes
    if difference is None:
        reasons.append(f"Under {MIN_FOR_INTERVAL} dialogues on a side have a {metric}, so it was not compared.")
    if comparison["verdict"] != "no clear difference":
        return
    needs = []
    if difference and (to_show := difference.to_show((1 - comparison["confidence"]) / 2, margin)):
        gap, count = to_show
        needs.append(count)
        reasons.append(f"To show a difference of {gap:.2g} in {metric} takes about {count:,} dialogues a side.")
    for name, rate in (*comparison["findings"].items(), *comparison["coverage"].items()):
        if needed := rate["dialogues_needed"]:
            needs.append(needed)
            reasons.append(f"{name} may have risen; to show that takes about {needed:,} dialogues a side.")
    comparison["dialogues_needed"] = min(needs, default=None)


def _refuse_too_few(sides: Sides, scored: Sides, metric: str, paired: bool) -> None:
    judged = [sum(bool(item.replies) for item in side) for side in sides]
    if min(map(len, scored)) < MIN_FOR_INTERVAL and min(judged) < MIN_FOR_INTERVAL:
        raise ValueError(
            f"A comparison needs {MIN_FOR_INTERVAL} different dialogues with a {metric} on each side"
            f"{', with the same ids' if paired else ''}; there are {len(scored[0])} and {len(scored[1])}. "
            "Copies of a dialogue count once."
        )


def compare(
    old_results: Iterable[Result],
    new_results: Iterable[Result],
    paired: bool = False,
    margin: float = 0.0,
    rate_margin: float | None = None,
) -> Comparison:
    """Whether the new results are `worse` or `better` than the old, or the data shows `no clear difference`.

    They are worse if the metric is, or if a finding or the share of dialogues without a score rose.

    Args:
        paired: Dialogues with the same id had the same user.
        margin: The least difference in the metric that counts.
        rate_margin: The same for a rate, from 0 to 1. It is `margin` where the metric is `quality`, and else 0.
    """
    if not all(0 <= value < math.inf for value in (margin, rate_margin or 0)):
        raise ValueError("A margin cannot be negative, and must be a finite number.")
    results = [list(old_results), list(new_results)]
    if not all(isinstance(result, dict) and "signature" in result for side in results for result in side):
        raise ValueError("Pass two lists of results, as `FlowScorer.score` gives them.")
    signature = _common_signature(results[0] + results[1])
    read = [[observe(result) for result in side] for side in results]
    metric = deciding_metric(read[0] + read[1])
    if rate_margin is None:
        rate_margin = margin if metric == "quality" else 0.0
    sides = _independent(read, paired)
    scored = _scored(sides, metric, paired)

    has_findings = all(any(item.replies is not None for item in side) for side in read)
    tail = _METRIC_TAIL if has_findings else _METRIC_TAIL_WITHOUT_FINDINGS
    difference = mean_difference(values_of(scored[0], metric), values_of(scored[1], metric), paired)
    change = difference.change(tail, margin) if difference else "no clear change"
    gain = direction(metric) * difference.value if difference else 0.0
    is_clear = change != "no clear change"

    finding_counts = {name: _finding_counts(sides, name) for name in FINDINGS if has_findings}
    coverage_counts = _coverage_counts(sides, metric)
    rate_tail = _tail_for_each([*finding_counts.values(), *coverage_counts.values()], FALSE_ALARMS - tail)
    settings = (paired, rate_tail, rate_margin)
    findings = {name: _rate_change(counts, *settings) for name, counts in finding_counts.items()}
    coverage = {name: _rate_change(counts, *settings) for name, counts in coverage_counts.items()}
    fallen = frozenset(_with_change(findings, "fell"))
    notes = _unpaired_notes(read) if paired else []
    if is_clear and gain > 0 and fallen:
        # An empty reply cannot be off topic, so mending one fault uncovers others. Those are no regression.
        rest = _independent([[observe(result, fallen) for result in side] for side in results], paired)
        for name in _with_change(findings, "rose"):
            if _rate_change(_finding_counts(rest, name), *settings)["change"] != "rose":
                findings[name]["change"] = "no clear change"
                notes.append(f"{name} is commoner only as the findings that fell had hidden it.")

    verdict: Verdict = "worse"
    has_risen = any(rate["change"] == "rose" for rate in (*findings.values(), *coverage.values()))
    if not (has_risen or (is_clear and gain < 0)):
        _refuse_too_few(sides, scored, metric, paired)
        verdict = "better" if is_clear or (fallen and gain >= 0) else "no clear difference"
    comparison: Comparison = {
        "verdict": verdict,
        "reasons": notes,
        "metric": label(metric),
        "baseline": _side(read[0], scored[0], metric),
        "candidate": _side(read[1], scored[1], metric),
        "difference": difference.estimate(tail) if difference else without_interval(),
        "confidence": 1 - 2 * tail,
        "findings": findings,
        "coverage": coverage,
        "rate_confidence": 1 - 2 * rate_tail,
        "dialogues_needed": None,
        "paired": paired,
        "signature": signature,
    }
    _explain(comparison, difference, change, margin)
    return comparison


def comparison_text(comparison: Comparison) -> str:
    means: list[list[object]] = [["", "dialogues", "unused", f"{comparison['metric']} [95%]"]]
    for name, side in (("baseline", comparison["baseline"]), ("candidate", comparison["candidate"])):
        kinds = {"copies": side["copies"], "unscored": side["unscored"], "out of scope": side["out_of_scope"]}
        why = ", ".join(f"{kind}: {count}" for kind, count in kinds.items() if count)
        means.append([name, side["dialogues"], f"{side['unused']}{f' ({why})' if why else ''}", with_interval(side)])
    means.append([f"difference [{100 * comparison['confidence']:g}%]", "", "", with_interval(comparison["difference"])])
    rates = [
        [
            name,
            *(as_percentage(without_interval(side["value"])) for side in (rate["baseline"], rate["candidate"])),
            as_percentage(rate["difference"], "+"),
            rate["change"].replace("no clear change", ""),
        ]
        for name, rate in (*comparison["findings"].items(), *comparison["coverage"].items())
        if rate["baseline"]["value"] or rate["candidate"]["value"]
    ]
    header = ["", "baseline", "candidate", f"difference [{comparison['rate_confidence']:.1%}]", ""]
    tables = [text_table(means), *([text_table([header, *rates])] if rates else [])]
    verdict = [f"The candidate: {comparison['verdict']}.", *comparison["reasons"], printable(comparison["signature"])]
    return "\n\n".join([*tables, "\n".join(verdict)])
