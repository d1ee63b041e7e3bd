"""The default scorer's agreement with people on six rated sets, each held out of what is fitted. It times nothing."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from itertools import product
from statistics import fmean

import numpy
from scipy.stats import bootstrap, spearmanr

from benchmarks.measure import Table
from dialoflow import FlowScorer
from dialoflow.scoring.protocols import flow_score
from dialoflow.scoring.quality import judge_dialogue, kept_with, sigmoid
from dialoflow.scoring.signals import SIGNALS, Array, SignalJudge
from recipes.scorer.judge import FITTED_SETS, Mix, RatedSet, fit_weights, read_rated

_OPTIONAL = ("closeness", "calm", "engagement", "substance")
_ALONE = Mix(**dict.fromkeys(SIGNALS, 0), penalty=None)
# The choices that were open when the mix was designed.
_CANDIDATES = [
    Mix(**dict(zip(_OPTIONAL, weights, strict=True)), penalty=penalty)
    for weights in product((0, 0.5), repeat=len(_OPTIONAL))
    for penalty in (None, 3, 15)
]


def rated_sets(scorer: FlowScorer, args: Namespace) -> dict[str, RatedSet]:
    fed = read_rated(scorer, args.data_dir / "fed")
    sets = {}
    for name, of_turns in (("FED", False), ("FED turns", True)):
        chosen = [at for at, row in enumerate(fed.rows) if ("response" in row) == of_turns]
        sets[name] = RatedSet([fed.rows[at] for at in chosen], fed.ratings[chosen], [fed.readings[at] for at in chosen])
    return sets | {name: read_rated(scorer, args.data_dir / name) for name in ("dstc9", *FITTED_SETS)}


def _words(found: RatedSet, role: str) -> list[float]:
    return [
        fmean(len(turn["content"].split()) for turn in row["messages"] if turn["role"] == role) for row in found.rows
    ]


def agreement_table(judge: SignalJudge, sets: dict[str, RatedSet]) -> Table:
    features = {name: [judge.features(reading) for reading in found.readings] for name, found in sets.items()}
    means = {name: numpy.stack([rows.mean(0) for rows in dialogues]) for name, dialogues in features.items()}
    turns = {name: numpy.vstack(dialogues) for name, dialogues in features.items()}
    counts = {name: numpy.array(list(map(len, dialogues))) for name, dialogues in features.items()}
    kept, out_of_scope = {}, 0
    for name, found in sets.items():
        pairs = zip(found.rows, found.readings, strict=True)
        verdicts = [judge_dialogue(judge, row["messages"], reading) for row, reading in pairs]
        kept[name] = [[kept_with(turn["findings"]) for turn in verdict.turns] for verdict in verdicts]
        out_of_scope += sum(verdict.quality is None for verdict in verdicts)
    centre = numpy.mean([means[name].mean(0) for name in FITTED_SETS], axis=0)

    @cache
    def weights_without(mix: Mix, unseen: frozenset[str]) -> Array:
        return fit_weights([(means[name], sets[name].ratings) for name in FITTED_SETS if name not in unseen], mix)

    def quality(name: str, mix: Mix, also_unseen: str = "", findings: bool = True) -> list[float]:
        weights = weights_without(mix, frozenset({name, also_unseen}.intersection(FITTED_SETS)))
        bias = centre @ (judge.weights - weights) + judge.bias  # The scale stays where the shipped one is.
        values = sigmoid(turns[name] @ weights + bias) * (numpy.concatenate(kept[name]) if findings else 1)
        return (numpy.add.reduceat(values, counts[name].cumsum() - counts[name]) / counts[name]).tolist()

    def agreement(name: str, values: Iterable[float]) -> float:
        return spearmanr(list(values), sets[name].ratings).statistic

    @cache
    def chosen_without(name: str) -> Mix:
        others = [other for other in sets if other[:3] != name[:3]]  # The two FED sets go together.
        return max(_CANDIDATES, key=lambda mix: fmean(agreement(other, quality(other, mix, name)) for other in others))

    def flow(name: str) -> Iterable[float]:
        return (-flow_score([r.similarities[turn] for turn in r.bot_turns]) for r in sets[name].readings)

    rows: dict[str, Callable[[str], Iterable[float]]] = {
        "quality, mix chosen and fitted without the set": lambda name: quality(name, chosen_without(name)),
        "quality, the shipped mix, fitted without the set": lambda name: quality(name, Mix()),
        "- without findings": lambda name: quality(name, Mix(), findings=False),
        "- without ratings": lambda name: quality(name, Mix(penalty=None)),
        "the user's reaction alone": lambda name: quality(name, replace(_ALONE, reaction=1), findings=False),
        "the cosine to the user's turn alone": lambda name: quality(name, replace(_ALONE, closeness=1), findings=False),
        "findings alone": lambda name: map(fmean, kept[name]),
        "flow_score": flow,
        "length of the user's turns": lambda name: _words(sets[name], "user"),
        "length of the replies": lambda name: _words(sets[name], "assistant"),
        "number of turns": lambda name: (len(row["messages"]) for row in sets[name].rows),
    }
    table = [["Spearman", *sets, "mean"], ["dialogues", *(str(len(found.rows)) for found in sets.values()), ""]]
    for title, values_of in rows.items():
        found_by_set = [agreement(name, values_of(name)) for name in sets]
        table.append([title, *(f"{value:.2f}" for value in found_by_set), f"{fmean(found_by_set):.3f}"])
    errors = [_standard_error(quality(name, Mix()), sets[name].ratings) for name in sets]
    margins = [f"{1.96 * error:.2f}" for error in (*errors, numpy.linalg.norm(errors) / len(errors))]
    return [*table, ["95% margin of quality", *margins], ["named as out of scope, and scored here", str(out_of_scope)]]


def _standard_error(values: list[float], ratings: Array) -> float:
    def statistic(first: Array, second: Array) -> float:
        return spearmanr(first, second).statistic

    options = {"paired": True, "vectorized": False, "n_resamples": 300, "method": "percentile", "rng": 0}
    return bootstrap((values, ratings), statistic, **options).standard_error


def run(args: Namespace) -> Table:
    scorer = FlowScorer.from_pretrained(dtype=args.dtype)
    assert isinstance(scorer.judge, SignalJudge)
    return agreement_table(scorer.judge, rated_sets(scorer, args))
