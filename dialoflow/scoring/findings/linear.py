"""The shipped linear classifiers. `python -m recipes.findings` fits them."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

import numpy as np
from numpy.typing import NDArray

type Name = Literal["kinds_from_text", "kinds_with_vectors", "cut_off"]
type Features = dict[str, float]

WEIGHTS_FILE = "weights.npz"


@dataclass(frozen=True)
class Linear:
    """Log-odds of several classes, from named features and, if it was fitted with them, a sentence vector."""

    rows: dict[str, int]
    weights: NDArray  # [features, classes]
    vector_weights: NDArray  # [width or 0, classes]
    bias: NDArray  # [classes]

    def log_odds(self, features: Features) -> NDArray:
        """Without the vector's share, which is `vector @ vector_weights`."""
        known = [name for name in features if name in self.rows]
        values = np.array([features[name] for name in known], dtype=np.float32)
        return values @ self.weights.take([self.rows[name] for name in known], axis=0) + self.bias

    def arrays(self, name: Name) -> dict[str, NDArray]:
        return {
            f"{name}.features": np.frombuffer("\n".join(self.rows).encode(), dtype=np.uint8),
            f"{name}.weights": self.weights.astype(np.float16),
            f"{name}.vector_weights": self.vector_weights.astype(np.float16),
            f"{name}.bias": self.bias.astype(np.float16),
        }


@cache
def shipped(name: Name) -> Linear:
    with files(__package__).joinpath(WEIGHTS_FILE).open("rb") as file, np.load(file) as stored:
        features = stored[f"{name}.features"].tobytes().decode().split("\n")
        parts = (stored[f"{name}.{part}"].astype(np.float32) for part in ("weights", "vector_weights", "bias"))
        return Linear({feature: row for row, feature in enumerate(features)}, *parts)
