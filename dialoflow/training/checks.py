"""An evaluation's running totals: the losses, and two checks that need no labels. Their size is fixed."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from configuration_dialoflow import LOSS_NAMES


def wilson_interval(rate: float, trials: float) -> tuple[float, float]:
    """The 95% interval of a proportion."""
    z = 1.959964
    centre = rate + z**2 / (2 * trials)
    spread = z * math.sqrt(rate * (1 - rate) / trials + z**2 / (4 * trials**2))
    return (centre - spread) / (1 + z**2 / trials), (centre + spread) / (1 + z**2 / trials)


def stack_losses(output: Any) -> Tensor:
    """The losses in the order of `LOSS_NAMES`, with 0 for those not computed."""
    zero = torch.zeros_like(output.loss)
    return torch.stack([output.get(f"{name}_loss", zero) for name in LOSS_NAMES]).detach()


def loss_metrics(means: Tensor, weights: dict[str, float]) -> dict[str, float]:
    values = dict(zip(LOSS_NAMES, means.tolist(), strict=True))
    metrics = {f"{name}_loss": value for name, value in values.items() if weights[name] or name == "generation"}
    return metrics | {"perplexity": math.exp(min(values["generation"], 100))}


class EvaluationTotals:
    def __init__(self, width: int, device: torch.device) -> None:
        dtype = torch.float32 if device.type == "mps" else torch.float64
        self.losses = torch.zeros(2, len(LOSS_NAMES), dtype=dtype, device=device)  # sums, counts
        self.swaps = self.losses.new_zeros(2)  # wins, pairs
        self.moments = self.losses.new_zeros(width + 1, width + 1)  # of the influences, with a column of ones

    def add(self, output: Any, counts: Tensor) -> None:
        self.losses += torch.stack([stack_losses(output) * counts, counts])
        if output.swap_margins is not None:
            wins = (output.swap_margins.sign() + 1) / 2  # A tie is half a win.
            self.swaps += torch.stack([wins.sum(), wins.new_tensor(len(wins))])
        # I_1 starts from a context that is the same in every dialogue, and would pass for variety or hide it.
        influences = output.contexts[:, 1:].diff(dim=1)[output.context_mask[:, 2:]].to(self.moments.dtype)
        extended = torch.nn.functional.pad(influences, (0, 1), value=1)
        self.moments += extended.T @ extended

    def metrics(self, weights: dict[str, float], across_ranks: Callable[[Tensor], Tensor]) -> dict[str, float]:
        sums, counts = across_ranks(self.losses)
        if not counts[0]:
            raise ValueError("The evaluation data has no text to predict.")
        metrics = loss_metrics(sums / counts.clamp(min=1), weights)
        metrics["loss"] = sum(weight * metrics.get(f"{name}_loss", 0) for name, weight in weights.items())

        moments = across_ranks(self.moments)
        mean = moments[-1, :-1] / moments[-1, -1].clamp(min=1)
        covariance = moments[:-1, :-1] / moments[-1, -1].clamp(min=1) - mean.outer(mean)
        # The participation ratio of the eigenvalues, without finding them.
        metrics["effective_rank"] = float(covariance.trace() ** 2 / covariance.square().sum().clamp(min=1e-30))

        wins, pairs = across_ranks(self.swaps).tolist()
        metrics["swap_pairs"] = pairs
        if pairs:
            metrics["swap_rate"] = wins / pairs
            metrics["swap_rate_low"], metrics["swap_rate_high"] = wilson_interval(wins / pairs, pairs)
        return metrics
