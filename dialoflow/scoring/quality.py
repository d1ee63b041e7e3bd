"""From a reading and its findings to a quality between 0 and 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple, Protocol

import numpy
from numpy.typing import NDArray

from dialoflow.data.results import FINDINGS, Finding, TurnResult
from dialoflow.data.turns import Turn
from dialoflow.models.reading import Reading
from dialoflow.scoring.findings import find

_SHORTEST_TOPIC = 25  # In bytes, of which a word takes about as many in any script.
SCOPE_TURNS = 12  # The opening turns that tell a dialogue's language.

# The share of its quality that a reply keeps with each finding. These are judgements, and not fitted to ratings.
KEPT_WITH: dict[Finding, float] = {
    "empty": 0.0,
    "error_text": 0.05,
    "loops": 0.1,
    "other_language": 0.1,
    "echoes_user": 0.2,
    "repeats_itself": 0.3,
    "canned_fallback": 0.3,
    "cut_off": 0.4,
    "off_topic": 0.5,
    "user_complains": 0.5,
    "user_repeats": 0.5,
}


def sigmoid(values: NDArray[Any]) -> NDArray[Any]:
    return (1 + numpy.tanh(values / 2)) / 2


def says_enough(reply: str) -> bool:
    """Whether a reply has a topic to be off. "Done." has none."""
    return len(reply.encode(errors="replace")) >= _SHORTEST_TOPIC


class Fit(NamedTuple):
    quality: float  # Before any finding.
    off_topic: bool


class Judge(Protocol):
    reads_vectors: bool  # Whether the readings hold the vectors that the findings were fitted on.

    @property
    def digest(self) -> str:
        """Names its numbers in a signature."""

    def fits(self, reading: Reading) -> list[Fit]:
        """One for each of `reading.bot_turns`, from the turn after it and at most `LOOK_BACK` before."""

    def out_of_scope(self, turns: Sequence[Turn]) -> str | None:
        """Why the model cannot judge this dialogue."""


@dataclass
class FitJudge:
    """For any model: s_k alone, measured from the threshold that training put between real and swapped replies."""

    threshold: float
    spread: float = 0.1
    reads_vectors: bool = False

    @property
    def digest(self) -> str:
        return f"{self.threshold:g}"

    def fits(self, reading: Reading) -> list[Fit]:
        gaps = (numpy.array(reading.similarities)[reading.bot_turns] - self.threshold) / self.spread
        return [
            Fit(float(sigmoid(gap)), bool(gap < -1) and says_enough(reading.texts[turn]))
            for gap, turn in zip(gaps, reading.bot_turns, strict=True)
        ]

    def out_of_scope(self, turns: Sequence[Turn]) -> None:
        """A model of the user's own knows whatever languages they gave it."""


class Verdict(NamedTuple):
    quality: float | None
    turns: list[TurnResult]
    out_of_scope: str | None


def kept_with(findings: Sequence[Finding]) -> float:
    return min((KEPT_WITH[finding] for finding in findings), default=1.0)


def judge_turn(index: int, fit: Fit | None, found: Sequence[Finding]) -> TurnResult:
    """`fit` is None where the model cannot judge. Any other fault of the reply explains a poor fit better."""
    off_topic = fit is not None and fit.off_topic and all(finding.startswith("user_") for finding in found)
    findings = [name for name in FINDINGS if name in found or (name == "off_topic" and off_topic)]
    return {"index": index, "quality": None if fit is None else fit.quality * kept_with(findings), "findings": findings}


def judge_dialogue(judge: Judge, turns: Sequence[Turn], reading: Reading) -> Verdict:
    if not reading.bot_turns:
        return Verdict(None, [], None)
    out_of_scope = judge.out_of_scope(turns[:SCOPE_TURNS])
    found = find(turns, reading.vectors if judge.reads_vectors and not out_of_scope else None)
    fits = [None] * len(reading.bot_turns) if out_of_scope else judge.fits(reading)
    results = [judge_turn(index, fit, found[index]) for index, fit in zip(reading.bot_turns, fits, strict=True)]
    qualities = [result["quality"] for result in results if result["quality"] is not None]
    return Verdict(fmean(qualities) if qualities else None, results, out_of_scope)
