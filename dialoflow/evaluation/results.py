"""What `dialoflow evaluate` finds, as `--json` prints it."""

from typing import NotRequired, TypedDict

from dialoflow.analysis.intervals import Estimate

type Scores = dict[str, float]  # By metric, such as `bleu_4`.


class SystemScores(TypedDict):
    system: str
    scores: Scores
    by_history: list[Scores]  # With the `turns` of each group's histories, and its number of `contexts`.
    difference: NotRequired[dict[str, Estimate]]  # From the first system, by metric.
    training: NotRequired[dict[str, float]]  # `dialoflow experiments` adds the training run's metrics.


class Evaluation(TypedDict):
    signature: str
    systems: list[SystemScores]
