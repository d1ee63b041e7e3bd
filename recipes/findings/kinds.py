"""The classifiers of what kind of thing a turn says: written examples against real turns."""

import random
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, hstack

from dialoflow.scoring.findings.kinds import Kinds, kind_features
from dialoflow.scoring.findings.linear import Linear
from recipes.findings.corpora import Corpora
from recipes.findings.examples import Example, variants, written
from recipes.findings.fitting import feature_matrix, fit, to_linear
from recipes.findings.vectors import vectors_of

FAULTS = {"error_text": "bot", "canned_fallback": "bot", "complaint": "user"}  # And who says them.
LOOK_ALIKES = 1500  # For each fault.
LOOK_ALIKE = "real look-alike"
TURNS_A_SOURCE = 1500  # For each speaker.
PENALTY = 0.1
FOLDS = 5
# The log-odds from which a turn is of a kind, chosen so that faults are found in at most 0.3% of real turns.
THRESHOLDS = Kinds(
    error_text=-0.25, canned_fallback=-0.5, routine=-1, complaint=0.25, asks_again=-1, assent=0, greeting=-1
)
LOWER_FROM_TEXT = 0.5  # Without vectors, a new wording has less to speak for it.


def _real_turns(corpora: Corpora, generator: random.Random) -> list[Example]:
    examples = []
    for dialogues in corpora.values():
        for role, speaker in (("assistant", "bot"), ("user", "user")):
            texts = sorted({turn["content"] for turns in dialogues for turn in turns if turn["role"] == role} - {""})
            sample = generator.sample(texts, min(len(texts), TURNS_A_SOURCE))
            examples += [Example(text, speaker, "other", "") for text in sample]
    return examples


def _look_alikes(corpora: Corpora, examples: list[Example]) -> list[Example]:
    """The real turns that a first classifier takes most for faults, from corpora in which next to none are."""
    texts = {turn["content"] for name in corpora.keys() - {"star"} for turns in corpora[name] for turn in turns}
    pool = sorted(text for text in texts - {example.text for example in examples} if 0 < len(text) < 200)
    matrix, names = feature_matrix([kind_features(example.text) for example in examples], fewest=3)
    labels = (np.array([example.kind == kind for example in examples]) for kind in FAULTS)
    first = to_linear(np.stack([fit(matrix, is_kind, PENALTY) for is_kind in labels], 1), names, len(names))
    odds = np.array([first.log_odds(kind_features(text)) for text in pool], float)
    return [
        Example(pool[row], speaker, "other", LOOK_ALIKE)
        for speaker, column in zip(FAULTS.values(), odds.T, strict=True)
        for row in np.argsort(-column)[:LOOK_ALIKES]
    ]


class KindData:
    def __init__(self, corpora: Corpora, cache: Path) -> None:
        generator = random.Random(0)
        ours, real = written(), _real_turns(corpora, generator)
        self.examples = ours + variants(ours, real, generator) + real
        self.examples += _look_alikes(corpora, self.examples)
        texts, self.speakers, self.kinds, self.groups, self.is_variant = map(np.array, zip(*self.examples, strict=True))
        self.is_real = np.isin(self.groups, ("", LOOK_ALIKE))
        self.vectors = vectors_of(texts.tolist(), cache)
        from_text, self.names = feature_matrix([kind_features(text) for text in texts.tolist()], fewest=3)
        self.matrices = {False: from_text, True: hstack([from_text, csr_matrix(self.vectors)], format="csr")}

    def fit(self, kind: str, with_vectors: bool, left_out: NDArray | None = None) -> NDArray:
        kept = np.ones(len(self.examples), bool) if left_out is None else ~left_out
        labels, is_real = self.kinds == kind, self.is_real
        weights = np.select([self.groups == LOOK_ALIKE, is_real], [0.3, 1.0], 3.0)
        weights *= kept * np.isin(self.speakers, self.speakers[labels])
        # Real turns have no labels, and some are of the kind: those very near an example are, the next are unclear.
        nearness = (self.vectors @ self.vectors[labels & kept & ~self.is_variant].T).max(1)
        if kind in FAULTS:
            weights[is_real & (nearness > 0.62) | np.isin(self.kinds, [*FAULTS]) & ~labels] = 0
        else:
            labels = labels | is_real & (nearness > 0.78)
            weights[is_real & ~labels & (nearness > 0.6)] = 0
        fitted = fit(self.matrices[with_vectors], labels, PENALTY, weights)
        fitted[-1] -= getattr(THRESHOLDS, kind) - (0 if with_vectors else LOWER_FROM_TEXT)
        return fitted

    def classifier(self, with_vectors: bool) -> Linear:
        return to_linear(np.stack([self.fit(kind, with_vectors) for kind in Kinds._fields], 1), self.names, 20_000)

    def held_out_odds(self, kind: str, with_vectors: bool) -> NDArray:
        """Each example's log-odds from a classifier that saw none of its group. Real turns are dealt out evenly."""
        groups = {group: number for number, group in enumerate(dict.fromkeys(self.groups))}
        folds = np.where(self.is_real, np.arange(len(self.groups)), [groups[group] for group in self.groups]) % FOLDS
        odds = np.zeros(len(folds))
        for fold in range(FOLDS):
            fitted = self.fit(kind, with_vectors, folds == fold)
            odds[folds == fold] = self.matrices[with_vectors][folds == fold] @ fitted[:-1] + fitted[-1]
        return odds

    def held_out_table(self) -> list[list[str]]:
        table = [["kind", "from", "examples", "recall", "on written look-alikes", "on real turns"]]
        for kind in FAULTS:
            same_speaker = np.isin(self.speakers, self.speakers[self.kinds == kind]) & ~self.is_variant
            others = same_speaker & ~np.isin(self.kinds, [*FAULTS])
            sets = (same_speaker & (self.kinds == kind), others & ~self.is_real, others & (self.groups == ""))
            for with_vectors in (True, False):
                fires = self.held_out_odds(kind, with_vectors) > 0
                shares = [f"{fires[rows].mean():.1%}" for rows in sets]
                table.append([kind, "vectors and text" if with_vectors else "text", str(sets[0].sum()), *shares])
        return table
