"""The default scorer's judge: a linear mix of a reply's fit and of how the user reacts to it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy
from numpy.typing import NDArray
from safetensors.numpy import load, save

from dialoflow.data.turns import ROLES, Turn
from dialoflow.models.reading import Reading
from dialoflow.runtime.files import write_whole
from dialoflow.scoring.findings import language_of
from dialoflow.scoring.findings.kinds import kinds_of
from dialoflow.scoring.quality import Fit, says_enough, sigmoid

type Array = NDArray[Any]

JUDGE_FILE = "judge.safetensors"
SIGNALS = ("fit", "closeness", "reaction", "calm", "engagement", "substance")
_FIT_THRESHOLD, _FIT_SPREAD = 0.2, 0.05  # Those of the head's ranking loss.
_CLOSE_ENOUGH = 0.4  # A reply that is closer to the user's words is no better for it.
_UNRELATED = 0.3
_ENOUGH_WORDS = 24
_RECALLED_REACTIONS = 3


@dataclass
class SignalJudge:
    """
    Attributes:
        pleased: The direction from displeased to pleased reactions, among the backbone's sentence vectors.
        complaints: The vectors of displeased reactions, one a row.
        usual_reaction: What `reactions` gives on average. It stands in where the user has not reacted yet.
        weights, bias: Of the columns of `features`.
        off_topic_below: The s_k under which a reply that is also unrelated to the user's words is off topic.
    """

    pleased: Array
    complaints: Array
    usual_reaction: Array
    weights: Array
    bias: Array
    off_topic_below: Array
    reads_vectors = True

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        return cls(**load(Path(folder, JUDGE_FILE).read_bytes()))

    def save(self, folder: str | Path) -> None:
        write_whole(Path(folder, JUDGE_FILE), save(self._tensors()))

    def _tensors(self) -> dict[str, Array]:
        return {item.name: numpy.ascontiguousarray(getattr(self, item.name), "f") for item in fields(self)}

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(tensor.tobytes() for tensor in self._tensors().values())).hexdigest()[:6]

    def reactions(self, vectors: Array) -> Array:
        """For each of a user's turns: how pleased it sounds, how far it is from any complaint, and its vector."""
        return numpy.column_stack([vectors @ self.pleased, -(vectors @ self.complaints.T).max(1), vectors])

    def features(self, reading: Reading) -> Array:
        """A row a reply: the `SIGNALS`, the vector of the user's reaction, and that of the reply."""
        assert reading.vectors is not None
        vectors, replies = reading.vectors, numpy.array(reading.bot_turns)
        answered = replies[replies + 1 < len(vectors)]
        reactions = self.reactions(vectors[answered + 1])
        if len(answered) < len(replies):
            # The user has yet to answer the last reply, so their mood so far stands in. Their opening is no reaction.
            earlier = vectors[2 : replies[-1]][::-2][:_RECALLED_REACTIONS]
            mood = self.reactions(earlier).mean(0) if len(earlier) else self.usual_reaction
            reactions = numpy.vstack([reactions, mood])
        fit = sigmoid((numpy.array(reading.similarities)[replies] - _FIT_THRESHOLD) / _FIT_SPREAD)
        closeness = (vectors[replies] * vectors[replies - 1]).sum(1).clip(max=_CLOSE_ENOUGH)
        words = [min(len(reading.texts[turn - 1].split(maxsplit=_ENOUGH_WORDS)), _ENOUGH_WORDS) for turn in replies]
        substance = [-kinds_of(reading.texts[turn], vectors[turn]).canned_fallback for turn in replies]
        signals = [fit, closeness, reactions[:, :2], numpy.log1p(words), substance]
        return numpy.column_stack([*signals, reactions[:, 2:], vectors[replies]])

    def fits(self, reading: Reading) -> list[Fit]:
        features = self.features(reading)
        qualities = sigmoid(features @ self.weights + self.bias).tolist()
        unrelated = features[:, SIGNALS.index("closeness")] < _UNRELATED
        unexpected = numpy.array(reading.similarities)[reading.bot_turns] < self.off_topic_below
        return [
            Fit(quality, bool(strays) and says_enough(reading.texts[turn]))
            for quality, strays, turn in zip(qualities, unrelated & unexpected, reading.bot_turns, strict=True)
        ]

    def out_of_scope(self, turns: Sequence[Turn]) -> str | None:
        said = ("\n".join(turn["content"][:600] for turn in turns if turn["role"] == role) for role in ROLES)
        language = next(filter(None, map(language_of, said)), "en")
        return None if language == "en" else f"the language is {language!r}, and the default scorer knows only English"
