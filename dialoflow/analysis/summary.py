"""Each system's means and rates of findings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NotRequired, TypedDict, cast

from dialoflow.analysis.intervals import Estimate
from dialoflow.analysis.metrics import METRICS, direction, label
from dialoflow.analysis.observations import (
    Observation,
    deciding_metric,
    distinct,
    hits_and_sizes,
    metric_estimate,
    observe,
)
from dialoflow.analysis.statistics import rate_estimate
from dialoflow.data.results import FINDINGS, Finding, Result
from dialoflow.runtime.tables import printable, text_table, with_interval


class FindingRate(Estimate):
    """The share of replies with a finding."""

    replies: int  # How many have it.


class SystemSummary(TypedDict):
    """The counts of dialogues are of all that were read. Everything else counts copies of a dialogue once."""

    system: str
    dialogues: int
    copies: int
    unscored: int
    out_of_scope: int
    quality: NotRequired[Estimate]
    flow_score: NotRequired[Estimate]
    perplexity: NotRequired[Estimate]
    fed: NotRequired[Estimate]
    predicted_rating: NotRequired[Estimate]
    predicted_rating_is: NotRequired[str]
    replies: int
    findings: dict[Finding, FindingRate]  # Every finding, or none where the results have no `turns`.


class Summary(TypedDict):
    signature: str | None
    systems: list[SystemSummary]


def _system_summary(system: str, observations: list[Observation]) -> SystemSummary:
    kept, main = distinct(observations), deciding_metric(observations)
    means = {name: metric_estimate(kept, name) for name in METRICS if any(name in item.values for item in kept)}
    findings = {
        name: {**rate_estimate(*hits_and_sizes(kept, name)), "replies": sum(item.findings[name] for item in kept)}
        for name in (FINDINGS if any(item.replies is not None for item in kept) else ())
    }
    summary = {
        "system": system,
        "dialogues": len(observations),
        "copies": len(observations) - len(kept),
        "unscored": sum(item.is_unscored(main) for item in observations),
        "out_of_scope": sum(item.out_of_scope for item in observations),
        **means,
        **({"predicted_rating_is": "supervised"} if "predicted_rating" in means else {}),
        "replies": sum(item.replies or 0 for item in kept),
        "findings": findings,
    }
    return cast(SystemSummary, summary)


def summarise(results: Iterable[Result]) -> Summary:
    """Each system's mean of each metric and rate of each finding, with 95% intervals."""
    systems: dict[str, list[Observation]] = defaultdict(list)
    signature = None
    for result in results:
        signature = result["signature"]
        systems[result.get("system", "all")].append(observe(result))
    return {"signature": signature, "systems": [_system_summary(*item) for item in systems.items()]}


def as_percentage(estimate: Estimate, sign: str = "") -> str:
    """A rate and its interval. `sign="+"` is for a difference."""
    value, low, high = estimate["value"], estimate["low"], estimate["high"]
    if value is None:
        return "undefined"
    return f"{value:{sign}.1%}" + ("" if low is None else f" [{low:{sign}.1%}, {high:{sign}.1%}]")


def _means_table(systems: list[SystemSummary]) -> str:
    counts = cast(list[Mapping[str, int]], systems)
    means = cast(list[Mapping[str, Estimate]], systems)
    columns: dict[str, list[object]] = {"system": [system["system"] for system in systems]}
    for name in ("dialogues", "copies", "unscored", "out_of_scope"):
        if name in ("dialogues", "unscored") or any(row[name] for row in counts):
            columns[name.replace("_", " ")] = [row[name] for row in counts]
    for name in METRICS:
        if any(name in row for row in means):
            title = f"{label(name)}, {'lower' if direction(name) < 0 else 'higher'} is better [95%]"
            columns[title] = [with_interval(row[name]) if name in row else "" for row in means]
    return text_table([list(columns), *zip(*columns.values(), strict=True)])


def summary_text(summary: Summary) -> str:
    systems = summary["systems"]
    findings = [
        [system["system"], name, rate["replies"], as_percentage(rate)]
        for system in systems
        for name, rate in sorted(system["findings"].items(), key=lambda item: -item[1]["replies"])
        if rate["replies"]
    ]
    parts = [_means_table(systems)]
    if findings:
        parts += ["", text_table([["system", "finding", "replies", "share of replies [95%]"], *findings])]
    elif any(system["replies"] for system in systems):
        parts.append("No reply has a finding.")
    return "\n".join([*parts, printable(summary["signature"] or "")])
