"""The scores that a result may hold."""

from collections.abc import Mapping
from typing import cast

from dialoflow.data.results import Result

METRICS = ("quality", "flow_score", "perplexity", "fed", "predicted_rating")
LOWER_IS_BETTER = ("flow_score", "flow", "perplexity")


def label(metric: str) -> str:
    return f"{metric} (supervised)" if metric == "predicted_rating" else metric


def direction(metric: str) -> int:
    return -1 if metric in LOWER_IS_BETTER else 1


def metrics_of(result: Result) -> dict[str, float | None]:
    fields = cast(Mapping[str, float | None], result)
    return {name: fields[name] for name in METRICS if name in fields}
