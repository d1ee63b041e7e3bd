"""Agreement with ratings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from dialoflow.analysis.comparison import compare as compare
from dialoflow.analysis.comparison import comparison_text as comparison_text
from dialoflow.analysis.observations import METRICS as METRICS
from dialoflow.analysis.observations import direction as direction
from dialoflow.analysis.observations import label
from dialoflow.analysis.statistics import correlations
from dialoflow.analysis.summary import summarise as summarise
from dialoflow.analysis.summary import summary_text as summary_text
from dialoflow.runtime.tables import text_table, with_interval

Row = Mapping[str, Any]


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
