"""A calibration predicts a team's own rating of a dialogue. This applies and stores one; fitting.py makes it."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from pathlib import Path
from typing import ClassVar

import numpy
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from dialoflow.analysis.statistics import Array
from dialoflow.data.results import FINDINGS, Result
from dialoflow.models.reading import Reading
from dialoflow.runtime.files import write_whole

PLAIN_FEATURES = 5 + len(FINDINGS)  # Those before the contexts. The first is `quality`.
_FURTHEST = 3  # Standard deviations. A dialogue unlike any that was rated gets no wild correction.


def _mean_contexts(reading: Reading) -> list[Array]:
    """After the bot's turns, and after the others."""
    if reading.contexts is None:
        raise ValueError("A calibration needs a reading with contexts.")
    is_bot = numpy.isin(numpy.arange(len(reading.texts)), reading.bot_turns)
    contexts = numpy.asarray(reading.contexts, dtype=float)
    return [contexts[side].sum(0) / max(side.sum(), 1) for side in (is_bot, ~is_bot)]


def features(reading: Reading, result: Result) -> Array:
    """`quality`, that of the worst reply, the lengths, the rate of each finding, and the mean contexts."""
    quality, turns = result["quality"], result["turns"]
    worst = min((turn["quality"] for turn in turns if turn["quality"] is not None), default=quality)
    characters = numpy.array([len(text) for text in reading.texts])
    replies = characters[reading.bot_turns]
    others = numpy.delete(characters, reading.bot_turns)
    lengths = numpy.log1p([len(characters), *(side.sum() / max(len(side), 1) for side in (replies, others))])
    rates = [sum(name in turn["findings"] for turn in turns) / max(len(turns), 1) for name in FINDINGS]
    return numpy.concatenate([numpy.array([quality, worst], dtype=float), lengths, rates, *_mean_contexts(reading)])


def standardise(inputs: Array, centre: Array, scale: Array) -> Array:
    return ((inputs - centre) * scale).clip(-_FURTHEST, _FURTHEST)


@dataclass
class Calibration(ABC):
    """
    Attributes:
        model: The digest of the weights whose readings it takes.
        bounds: The lowest and highest rating seen, which predictions stay within.
    """

    FORMAT: ClassVar[str]
    model: str
    weights: Array
    intercept: Array
    bounds: Array

    @abstractmethod
    def predict(self, reading: Reading, result: Result) -> float | None:
        """The rating that the team would give; None for a dialogue without a score."""

    def _tensors(self) -> dict[str, Array]:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.name != "model"}

    def _checked(self, inputs: Array) -> Array:
        if inputs.shape != self.weights.shape:
            raise ValueError("The calibration was fitted to a model of another width. Run `dialoflow calibrate` again.")
        return inputs

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(tensor.tobytes() for tensor in self._tensors().values())).hexdigest()[:8]

    def save(self, path: str | Path) -> None:
        write_whole(path, save(self._tensors(), metadata={"format": self.FORMAT, "model": self.model}))

    @staticmethod
    def load(path: str | Path) -> Calibration:
        refusal = f"{path} is not a file of `dialoflow calibrate`"
        try:
            with safe_open(str(path), "numpy") as file:
                metadata = file.metadata() or {}
                kind = _KINDS.get(metadata.get("format", ""))
                if kind is None or "model" not in metadata:
                    raise ValueError(f"{refusal}.")
                tensors = {item.name: file.get_tensor(item.name) for item in fields(kind) if item.name != "model"}
        except SafetensorError as error:
            raise ValueError(f"{refusal}: {error}") from error
        return kind(metadata["model"], **tensors)


@dataclass
class QualityCalibration(Calibration):
    """A rising line through `quality`, plus a correction from the standardised features. `weights` may be all zero."""

    FORMAT = "dialoflow-calibration-2"
    slope: Array
    centre: Array
    scale: Array

    def line(self, inputs: Array) -> Array:
        return self.intercept + self.slope * inputs[:, 0]

    def correction(self, inputs: Array) -> Array:
        return standardise(inputs, self.centre, self.scale) @ self.weights

    def within_bounds(self, ratings: Array) -> Array:
        """Bent towards the bounds, not cut at them: that would make ties of dialogues that `quality` tells apart."""
        edge = (self.bounds[1] - self.bounds[0]) / 50
        inner = ratings.clip(self.bounds[0] + edge, self.bounds[1] - edge)
        excess = ratings - inner
        return inner + edge * excess / (edge + abs(excess))

    def ratings(self, inputs: Array) -> Array:
        return self.within_bounds(self.line(inputs) + self.correction(inputs))

    def predict(self, reading: Reading, result: Result) -> float | None:
        if result.get("quality") is None:
            return None
        return self.ratings(self._checked(features(reading, result))[None]).item()


class ContextCalibration(Calibration):
    """What version 0.1 fitted: a line through the mean contexts, the bot's mean s_k and the log of the length."""

    FORMAT = "dialoflow-calibration-1"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.weights.tobytes()).hexdigest()[:8]

    def predict(self, reading: Reading, result: Result) -> float | None:
        if not reading.bot_turns:
            return None
        scalars = [numpy.mean([reading.similarities[at] for at in reading.bot_turns]), numpy.log(len(reading.texts))]
        inputs = self._checked(numpy.concatenate([*_mean_contexts(reading), scalars]))
        return (inputs @ self.weights + self.intercept).clip(*self.bounds).item()


_KINDS: dict[str, type[Calibration]] = {kind.FORMAT: kind for kind in (QualityCalibration, ContextCalibration)}
