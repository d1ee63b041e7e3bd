"""Fit a calibration that starts from `quality`, and leaves it only as far as held-out ratings clearly support."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy

from dialoflow.analysis.calibration import PLAIN_FEATURES, QualityCalibration, standardise
from dialoflow.analysis.correlations import correlations
from dialoflow.analysis.intervals import MIN_FOR_INTERVAL
from dialoflow.analysis.statistics import Array

MIN_RATED = 20
FOLDS = 10
# The line's correlation starts from a usual one, which counts as this many ratings. It never turns downwards.
_USUAL_AGREEMENT, _USUAL_WORTH, _LEAST_AGREEMENT = 0.35, 30, 0.05
_PENALTIES = numpy.logspace(-1, 3, 9)  # For each unit of the features' total variance.
_EVIDENCE = 2.5  # Standard errors by which a correction must lower the leave-one-out error.


def _ridge(design: Array, residuals: Array) -> tuple[Array, float]:
    """The weights, and the share of the leave-one-out error that they save. Both are zero without clear evidence."""
    from sklearn.linear_model import RidgeCV

    count, nothing = len(residuals), (numpy.zeros(design.shape[1]), 0.0)
    if not (variance := design.var(0).sum()) or not residuals.var():
        return nothing
    ridge = RidgeCV(_PENALTIES * variance, store_cv_results=True).fit(design, residuals)
    without = ((residuals - residuals.mean()) * count / (count - 1)) ** 2
    gains = without[:, None] - ridge.cv_results_
    evidence = (gains.mean(0) / numpy.maximum(gains.std(0, ddof=1), 1e-300)).max() * count**0.5
    if evidence <= _EVIDENCE:
        return nothing
    # The evidence is the best of several looks, so it overstates. Little beyond the threshold earns little weight.
    return ridge.coef_ * (1 - (_EVIDENCE / evidence) ** 4), gains.mean(0).max() / without.mean()


def fit_line(inputs: Array, ratings: Array, model: str) -> QualityCalibration:
    """A calibration without a correction, which orders dialogues just as `quality` does."""
    quality, spread = inputs[:, 0], inputs.std(0)
    scale = numpy.divide(1, spread, out=numpy.zeros_like(spread), where=spread > 1e-6)
    seen = numpy.corrcoef(quality, ratings)[0, 1] if scale[0] and ratings.std() else 0.0
    agreement = (len(ratings) * seen + _USUAL_WORTH * _USUAL_AGREEMENT) / (len(ratings) + _USUAL_WORTH)
    slope = max(agreement, _LEAST_AGREEMENT) * ratings.std() * (scale[0] or 1)
    return QualityCalibration(
        model=model,
        weights=numpy.zeros(inputs.shape[1]),
        intercept=numpy.array([ratings.mean() - slope * quality.mean()]),
        bounds=numpy.array([ratings.min(), ratings.max()]),
        slope=numpy.array([slope]),
        centre=inputs.mean(0),
        scale=scale,
    )


def fit_corrected(inputs: Array, ratings: Array, model: str) -> QualityCalibration:
    """The line, with the better of two corrections: from the plain features, or from those and the contexts."""
    line = fit_line(inputs, ratings, model)
    design, residuals = standardise(inputs, line.centre, line.scale), ratings - line.line(inputs)
    width = inputs.shape[1] - PLAIN_FEATURES
    # The hundreds of dimensions of the contexts together count as much as the plain features, not as hundreds of them.
    with_contexts = numpy.repeat([1, (PLAIN_FEATURES / width) ** 0.5], [PLAIN_FEATURES, width])
    plain, plain_gain = _ridge(design[:, :PLAIN_FEATURES], residuals)
    wide, wide_gain = _ridge(design * with_contexts, residuals)
    weights = wide * with_contexts if wide_gain > plain_gain else numpy.pad(plain, (0, width))
    return replace(line, weights=weights, intercept=line.intercept - design.mean(0) @ weights)


def assign_folds(systems: Sequence[str]) -> tuple[Array, str]:
    """Whole systems, where there are enough of them to learn from the rest."""
    names, codes = numpy.unique(systems, return_inverse=True)
    if len(names) >= MIN_FOR_INTERVAL:
        return codes % FOLDS, "Cross-validated with whole systems held out."
    folds = numpy.random.default_rng(0).permutation(len(systems)) % FOLDS
    return folds, f"Cross-validated in {FOLDS} folds of dialogues, which says nothing of other systems."


def held_out_corrections(inputs: Array, ratings: Array, folds: Array) -> Array:
    """Each dialogue's correction, from a fit that saw no rating of its fold.

    A fold's own mean and slope are left out. Holding out the best dialogues lowers the mean of the rest, so with them
    the predictions would run against the ratings even where those are random.
    """
    corrections = numpy.zeros(len(ratings))
    for fold in numpy.unique(folds):
        held = folds == fold
        if (~held).sum() >= MIN_RATED // 2:
            corrections[held] = fit_corrected(inputs[~held], ratings[~held], "").correction(inputs[held])
    return corrections


@dataclass
class Fit:
    """
    Attributes:
        held_out: The predicted rating of each dialogue, with a correction that had not seen it.
        note: How that was done, and what came of it.
    """

    calibration: QualityCalibration
    held_out: Array
    note: str


def fit(inputs: Array, ratings: Array, systems: Sequence[str], model: str) -> Fit:
    """`inputs` has the `features` of different dialogues: a copy in another fold would give its rating away."""
    line, corrected = fit_line(inputs, ratings, model), fit_corrected(inputs, ratings, model)
    folds, method = assign_folds(systems)
    plain = line.ratings(inputs)
    if corrected.weights.any():
        held_out = line.within_bounds(line.line(inputs) + held_out_corrections(inputs, ratings, folds))
        before, after = (correlations(each, ratings)["spearman"]["value"] or 0 for each in (plain, held_out))
        if after > before:
            return Fit(corrected, held_out, f"{method} The ratings support a correction to quality.")
    outcome = "The ratings support no correction, so predicted_rating is quality on their scale."
    return Fit(line, plain, f"{method} {outcome}")
