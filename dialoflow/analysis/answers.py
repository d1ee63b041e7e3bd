"""From scores to decisions: summaries by system, comparisons, and agreement with ratings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from dialoflow.analysis.statistics import MIN_FOR_INTERVAL, correlations, difference_estimate, mean_estimate
from dialoflow.runtime.tables import text_table, with_interval

Row = Mapping[str, Any]

METRICS = ("flow_score", "perplexity", "fed", "predicted_rating")
LOWER_IS_BETTER = ("flow_score", "flow", "perplexity")


def label(metric: str) -> str:
    return f"{metric} (supervised)" if metric == "predicted_rating" else metric


def direction(metric: str) -> int:
    return -1 if metric in LOWER_IS_BETTER else 1


def summarise(results: Iterable[Row]) -> dict[str, Any]:
    """Each system's mean of each metric, with its bootstrap interval over dialogues."""
    values: dict[str, dict[str, list[float | None]]] = defaultdict(lambda: defaultdict(list))
    signature = None
    for result in results:
        signature = result["signature"]
        for metric in filter(result.__contains__, METRICS):
            values[result.get("system", "all")][metric].append(result[metric])
    systems = []
    for system, by_metric in values.items():
        main = next(iter(by_metric.values()))
        means = {name: mean_estimate([v for v in column if v is not None]) for name, column in by_metric.items()}
        systems.append({"system": system, "dialogues": len(main), "unscored": main.count(None), **means})
        if "predicted_rating" in means:
            systems[-1]["predicted_rating_is"] = "supervised"
    return {"signature": signature, "systems": systems}


def summary_text(summary: Row) -> str:
    metrics = [metric for metric in METRICS if any(metric in system for system in summary["systems"])]
    titles = [f"{label(name)}, {'lower' if direction(name) < 0 else 'higher'} is better [95%]" for name in metrics]
    rows = [
        [system["system"], system["dialogues"], system["unscored"], *(with_interval(system[name]) for name in metrics)]
        for system in summary["systems"]
    ]
    return f"{text_table([['system', 'dialogues', 'unscored', *titles], *rows])}\n{summary['signature']}"


def compare(baseline: Sequence[Row], candidate: Sequence[Row], paired: bool, margin: float) -> dict[str, Any]:
    """Whether the candidate is `better` or `worse` by more than `margin`, or the data shows `no clear difference`."""
    if len(signatures := {row.get("signature") for row in (*baseline, *candidate)}) > 1:
        raise ValueError(f"These scores were made differently and cannot be compared: {sorted(map(str, signatures))}")
    # The last is the predicted rating where there is one: who passes a calibration wants it to decide.
    metric = [name for name in METRICS if any(name in row for row in baseline)][-1] if baseline else METRICS[0]
    sides = [[row for row in rows if row.get(metric) is not None] for rows in (baseline, candidate)]
    if paired:
        by_id = [{row["id"]: row for row in rows} for rows in sides]
        if any(len(unique) < len(rows) for unique, rows in zip(by_id, sides, strict=True)):
            raise ValueError("An id stands twice on one side, so the dialogues cannot be paired.")
        sides = [[unique[key] for key in by_id[0] if key in by_id[1]] for unique in by_id]
    first, second = ([row[metric] for row in rows] for rows in sides)
    if min(len(first), len(second)) < MIN_FOR_INTERVAL:
        raise ValueError(
            f"A comparison needs {MIN_FOR_INTERVAL} dialogues with a {metric} on each side"
            f"{', with the same ids' if paired else ''}; there are {len(first)} and {len(second)}."
        )
    difference: Any = difference_estimate(first, second, paired)
    least, most = sorted(direction(metric) * difference[end] for end in ("low", "high"))
    return {
        "metric": label(metric),
        "baseline": {"dialogues": len(first), "unused": len(baseline) - len(first), **mean_estimate(first)},
        "candidate": {"dialogues": len(second), "unused": len(candidate) - len(second), **mean_estimate(second)},
        "difference": difference,
        "paired": paired,
        "verdict": "better" if least > margin else "worse" if most < -margin else "no clear difference",
        "signature": signatures.pop(),
    }


def comparison_text(comparison: Row) -> str:
    sides = [
        [name, side["dialogues"], side["unused"], with_interval(side)]
        for name, side in ((name, comparison[name]) for name in ("baseline", "candidate"))
    ]
    difference = ["difference", "", "", with_interval(comparison["difference"])]
    table = text_table([["", "dialogues", "unused", f"{comparison['metric']} [95%]"], *sides, difference])
    return f"{table}\nThe candidate: {comparison['verdict']}.\n{comparison['signature']}"


def agreement(rows: Sequence[Row], signs: Mapping[str, int]) -> dict[str, Any]:
    """Correlations of each column of `signs` with `rating`, by dialogue and by `system`; positive agrees."""
    systems = defaultdict(list)
    for row in rows:
        systems[row["system"]].append(row)
    means = [{name: fmean(row[name] for row in group) for name in (*signs, "rating")} for group in systems.values()]
    levels: dict[str, Sequence[Row]] = {"by_dialogue": rows, "by_system": means}
    return {
        "dialogues": len(rows),
        "systems": len(systems),
        "metrics": {
            label(name): {
                level: correlations([sign * item[name] for item in items], [item["rating"] for item in items])
                for level, items in levels.items()
            }
            for name, sign in signs.items()
        },
    }


def agreement_text(found: Row) -> str:
    cells = [(level, kind) for level in ("by_system", "by_dialogue") for kind in ("pearson", "spearman")]
    header = ["", *(f"{kind.title()} {level.replace('_', ' ')}" for level, kind in cells)]
    rows = [
        [name, *(with_interval(levels[level][kind], 3) for level, kind in cells)]
        for name, levels in found["metrics"].items()
    ]
    note = f"{found['dialogues']:,} dialogues of {found['systems']} systems. Positive agrees with the ratings; [95%]."
    return "\n".join(filter(None, [text_table([header, *rows]), note, found.get("note"), found.get("signature")]))
