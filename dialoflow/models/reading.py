"""What scoring, the reports and calibration need of a model, whatever its backbone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from dialoflow.data.turns import Turn


@dataclass
class Reading:
    """What a model made of each utterance of a dialogue. The arrays are (utterances, width), in fp32."""

    texts: list[str]
    bot_turns: list[int]
    similarities: list[float]
    contexts: NDArray[Any] | None = None  # The context after each utterance.
    predicted_influences: NDArray[Any] | None = None  # The move that was expected of each, from the context before.
    vectors: NDArray[Any] | None = None  # A sentence encoder's own vector of each, of length 1.


class Follower(Protocol):
    """Reads a dialogue a turn at a time, in a time that does not grow with it."""

    def add(self, turn: Turn) -> Reading:
        """The reading of this one turn, after those so far."""

    def undo(self) -> None:
        """Forget the turn that was just added."""


class FlowReader(Protocol):
    @property
    def flow_checks(self) -> dict[str, Any] | None:
        """The swap test of these weights."""

    def identity(self) -> str:
        """A short digest of all that decides the numbers: weights, settings and vocabulary."""

    def read(self, dialogues: Sequence[Sequence[Turn]], left_out: Counter[str]) -> list[Reading]:
        """A reading with contexts for each dialogue, of any length. What is cut is counted in `left_out`."""

    def follow(self, left_out: Counter[str]) -> Follower:
        """Read one dialogue as it happens."""
