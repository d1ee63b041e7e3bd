"""Logistic regression over named features, to a `Linear`."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from dialoflow.scoring.findings.linear import Features, Linear


def feature_matrix(rows: list[Features], fewest: int) -> tuple[csr_matrix, list[str]]:
    """A column for each feature that at least `fewest` rows have."""
    counts = Counter(name for row in rows for name in row)
    vectorizer = DictVectorizer(dtype=np.float32).fit([{name: 1 for name, count in counts.items() if count >= fewest}])
    return vectorizer.transform(rows), vectorizer.feature_names_


def fit(matrix: csr_matrix, labels: NDArray, penalty: float, weights: NDArray | None = None) -> NDArray:
    """The coefficients, and the bias after them. Rows of weight 0 are left out."""
    weights = np.ones(len(labels)) if weights is None else weights
    model = LogisticRegression(alpha=penalty, solver="newton-cg", tol=1e-5)
    model.fit(matrix[weights > 0], labels[weights > 0], sample_weight=weights[weights > 0])
    return np.append(model.coef_[0], model.intercept_)


def to_linear(fitted: NDArray, names: list[str], most_features: int) -> Linear:
    """From columns of `fit` (features, then the vector's dimensions, then the bias). The weakest features go."""
    kept = np.sort(np.argsort(-np.abs(fitted[: len(names)]).max(1))[:most_features])
    rows = {names[index]: row for row, index in enumerate(kept)}
    return Linear(rows, np.round(fitted[kept] * 64) / 64, fitted[len(names) : -1], fitted[-1])
