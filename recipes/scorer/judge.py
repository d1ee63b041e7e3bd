"""Fit the default scorer's judge: a fixed mix of signals, and a small correction from people's ratings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy
import yaml
from scipy.stats import rankdata, zscore
from sklearn.linear_model import LogisticRegression, Ridge

from dialoflow import FlowScorer
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.data.ratings import rating_of
from dialoflow.data.records import Dialogue
from dialoflow.models.reading import Reading
from dialoflow.scoring.signals import SIGNALS, Array, SignalJudge

# The rated sets whose licences allow any use.
FITTED_SETS = ("ji2022", "duo_wow", "llm_rubric")
_LARGEST_SET = 1000  # A larger set counts as this many dialogues.
_MIX_AGREEMENT = 0.35  # How well the fixed mix is taken to agree with ratings; the correction explains the rest.
_MIX_TRUST = 0.6  # The mix then counts for more than that, since it carries over to other logs better.
_REPLY_VECTOR_SCALE = 0.5  # A reply's vector also tells which bot wrote it, so it is held back more.
_SPREAD = 0.7  # The standard deviation of the logit between the dialogues of one log.
_HUMAN_QUALITY = 0.7  # The median turn between people.
_HUMAN_OFF_TOPIC = 0.025  # The share of such turns whose s_k is low enough for that finding.


@dataclass(frozen=True)
class Mix:
    """Each signal's weight in standard deviations, and the correction's ridge penalty, or None for no correction."""

    fit: float = 1.0
    reaction: float = 1.0
    closeness: float = 0.5
    calm: float = 0.5
    engagement: float = 0.5
    substance: float = 0.5
    penalty: float | None = 3.0


@dataclass
class RatedSet:
    rows: list[Dialogue]
    ratings: Array
    readings: list[Reading]


def read_rated(scorer: FlowScorer, source: Path) -> RatedSet:
    read: Iterator[Any] = read_dialogues(source, ReadOptions())
    rows = [row for row in read if rating_of(row, None, Counter()) is not None]
    pairs = [(row, reading) for row, reading in zip(rows, scorer.read(rows), strict=True) if reading.bot_turns]
    ratings = numpy.array([rating_of(row, None, Counter()) for row, _ in pairs])
    return RatedSet([row for row, _ in pairs], ratings, [reading for _, reading in pairs])


def unweighted_judge(scorer: FlowScorer, human: Sequence[Reading]) -> SignalJudge:
    """All that needs no rating. `human` are dialogues that the head was not trained on."""
    groups = yaml.safe_load(Path(__file__).with_name("reactions.yaml").read_text(encoding="utf-8"))
    texts = ([text.strip() for line in groups[side].values() for text in line.split("|")] for side in groups)
    pleased, displeased = (scorer.model.backbone.vectors(side, Counter()).cpu().numpy() for side in texts)
    labels = [1] * len(pleased) + [0] * len(displeased)
    direction = LogisticRegression().fit(numpy.vstack([pleased, displeased]), labels).coef_[0]
    fits = [reading.similarities[turn] for reading in human for turn in reading.bot_turns]
    unset = numpy.zeros(1)
    judge = SignalJudge(direction, displeased, unset, unset, unset, numpy.quantile(fits, [_HUMAN_OFF_TOPIC]))
    later_turns = numpy.vstack([reading.vectors[2::2] for reading in human if reading.vectors is not None])
    return replace(judge, usual_reaction=judge.reactions(later_turns).mean(0))


def mean_features(judge: SignalJudge, readings: Sequence[Reading]) -> Array:
    return numpy.stack([judge.features(reading).mean(0) for reading in readings])


def fit_weights(sets: Sequence[tuple[Array, Array]], mix: Mix) -> Array:
    """From each set's `mean_features` and ratings. Only differences within a set count, as their scales differ."""
    centred = [features - features.mean(0) for features, _ in sets]

    def spread(weights: Array) -> Array:
        return numpy.mean([(features @ weights).std(0) for features in centred], axis=0)

    count, width = len(SIGNALS), centred[0].shape[1]
    weights = numpy.zeros(width)
    weights[:count] = [getattr(mix, name) for name in SIGNALS] / spread(numpy.eye(width, count))
    weights /= spread(weights)
    if mix.penalty is not None:
        scales = numpy.repeat([0, 1, _REPLY_VECTOR_SCALE], [count, (width - count) // 2, (width - count) // 2])
        features = numpy.vstack(centred)
        unexplained = numpy.concatenate([zscore(rankdata(ratings)) for _, ratings in sets])
        unexplained -= _MIX_AGREEMENT * features @ weights
        shares = numpy.concatenate([numpy.full(len(part), min(1, _LARGEST_SET / len(part))) for part in centred])
        correction = Ridge(mix.penalty, fit_intercept=False).fit(features * scales, unexplained, shares).coef_
        weights = _MIX_TRUST * weights + correction * scales
    return weights * _SPREAD / spread(weights)


def with_weights(judge: SignalJudge, weights: Array, human_features: Array) -> SignalJudge:
    """`human_features` are the `features` of turns between people, which fix where the scale lies."""
    bias = numpy.log(_HUMAN_QUALITY / (1 - _HUMAN_QUALITY)) - numpy.median(human_features @ weights)
    return replace(judge, weights=weights, bias=numpy.array([bias]))
