"""A supervised head: ridge regression from a dialogue's frozen contexts to a team's own ratings."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from dialoflow.analysis.statistics import Array
from dialoflow.runtime.files import write_whole
from dialoflow.scoring.flow import Reading

FORMAT = "dialoflow-calibration-1"
MIN_RATED = 20
FOLDS = 10
_PENALTIES = numpy.logspace(0, 6, 13)


def features(reading: Reading) -> Array:
    """The mean context after the bot's turns and after the user's, the bot's mean s_k, and the log of the length."""
    assert reading.contexts is not None
    is_bot = torch.zeros(len(reading.texts), dtype=torch.bool)
    is_bot[reading.bot_turns] = True
    means = [reading.contexts[side].sum(0) / side.sum().clamp(min=1) for side in (is_bot, ~is_bot)]
    scalars = [numpy.mean([reading.similarities[turn] for turn in reading.bot_turns]), numpy.log(len(reading.texts))]
    return numpy.concatenate([*means, scalars])


def fit_ridge(inputs: Array, ratings: Array) -> tuple[Array, float]:
    """Weights and intercept, at the penalty with the least leave-one-out error."""
    centre, spread = inputs.mean(0), inputs.std(0)
    scale = numpy.where(spread > 1e-9, 1 / numpy.maximum(spread, 1e-9), 0)
    # Each of the two scalars may count for a twentieth of all the contexts' dimensions, not for one of them.
    scale[-2:] *= max(inputs.shape[1] / 20, 1) ** 0.5
    design, targets = (inputs - centre) * scale, ratings - ratings.mean()
    variances, axes = numpy.linalg.eigh(design.T @ design)
    rotated = design @ axes
    shrinkage = 1 / (variances[:, None] + _PENALTIES)
    solutions = shrinkage * (rotated.T @ targets)[:, None]
    leverage = rotated**2 @ shrinkage + 1 / len(design)
    errors = (((targets[:, None] - rotated @ solutions) / (1 - leverage)) ** 2).mean(0)
    weights = axes @ solutions[:, errors.argmin()] * scale
    return weights, float(ratings.mean() - centre @ weights)


def cross_validate(inputs: Array, ratings: Array, systems: Sequence[str]) -> tuple[Array, str]:
    """Each rating predicted by a head that saw neither it nor, where there are several, its system."""
    names, codes = numpy.unique(systems, return_inverse=True)
    if len(names) > 1:
        folds, method = codes % (2 * FOLDS), "Cross-validated with whole systems held out."
    else:
        # Copies of a dialogue share a fold.
        distinct = numpy.unique(inputs.round(3), axis=0, return_inverse=True)[1].ravel()
        folds = numpy.random.default_rng(0).permutation(distinct.max() + 1)[distinct] % FOLDS
        method = f"Cross-validated in {FOLDS} folds of one system, which says nothing of other systems."
    predictions = numpy.zeros(len(ratings))
    for fold in numpy.unique(folds):
        held = folds == fold
        if (~held).sum() < 2:
            raise ValueError("Holding out one part leaves under 2 rated dialogues to learn from. Add more.")
        weights, intercept = fit_ridge(inputs[~held], ratings[~held])
        predictions[held] = inputs[held] @ weights + intercept
    return predictions, method


@dataclass
class Calibration:
    """
    Attributes:
        model: The digest of the weights whose contexts it reads.
        bounds: The lowest and highest rating seen, which predictions stay within.
    """

    weights: Array
    intercept: float
    bounds: tuple[float, float]
    model: str

    @classmethod
    def fit(cls, inputs: Array, ratings: Array, model: str) -> Calibration:
        return cls(*fit_ridge(inputs, ratings), (ratings.min(), ratings.max()), model)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.weights.tobytes()).hexdigest()[:8]

    def predict(self, reading: Reading) -> float | None:
        if not reading.bot_turns:
            return None
        return float(numpy.clip(features(reading) @ self.weights + self.intercept, *self.bounds))

    def save(self, path: str | Path) -> None:
        tensors = {
            "weights": self.weights,
            "intercept": numpy.array([self.intercept]),
            "bounds": numpy.array(self.bounds),
        }
        write_whole(path, save(tensors, metadata={"format": FORMAT, "model": self.model}))

    @classmethod
    def load(cls, path: str | Path) -> Calibration:
        try:
            with safe_open(str(path), "numpy") as file:
                if (file.metadata() or {}).get("format") != FORMAT:
                    raise ValueError(f"{path} is not a file of `dialoflow calibrate`.")
                weights, intercept, bounds = map(file.get_tensor, ("weights", "intercept", "bounds"))
                return cls(weights, float(intercept[0]), tuple(bounds.tolist()), file.metadata()["model"])
        except SafetensorError as error:
            raise ValueError(f"{path} is not a file of `dialoflow calibrate`: {error}") from error
