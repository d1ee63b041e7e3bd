"""An evaluation's running totals: the losses, and two checks that need no labels. Their size is fixed."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from configuration_dialoflow import LOSS_NAMES


def wilson_interval(rate: float, trials: float) -> tuple[float, float]:
    """The 95% interval of a proportion."""
    z = 1.959964
    centre = rate + z**2 / (2 * trials)
    spread = z * math.sqrt(rate * (1 - rate) / trials + z**2 / (4 * trials**2))
    return (centre - spread) / (1 + z**2 / trials), (centre + spread) / (1 + z**2 / trials)


def stack_losses(output: Mapping[str, Tensor]) -> Tensor:
    """The losses in the order of `LOSS_NAMES`, with 0 for those not computed."""
    zero = torch.zeros_like(output["loss"])
    return torch.stack([output.get(f"{name}_loss", zero) for name in LOSS_NAMES]).detach()


def loss_metrics(means: Tensor, weights: dict[str, float]) -> dict[str, float]:
    """`weights` names the losses that a model has. Generation is always computed, and the others if they count."""
    values = dict(zip(LOSS_NAMES, means.tolist(), strict=True))
    metrics = {f"{name}_loss": values[name] for name, weight in weights.items() if weight or name == "generation"}
    return metrics | ({"perplexity": math.exp(min(values["generation"], 100))} if "generation" in weights else {})


class EvaluationTotals:
    def __init__(self, width: int, device: torch.device) -> None:
        dtype = torch.float32 if device.type == "mps" else torch.float64
        self.losses = torch.zeros(2, len(LOSS_NAMES), dtype=dtype, device=device)  # sums, counts
        self.swaps = self.losses.new_zeros(2)  # wins, pairs
        self.moments = self.losses.new_zeros(width + 1, width + 1)  # of the influences, with a column of ones

    def add(self, output: Mapping[str, Tensor], counts: Tensor, influences: Tensor | None) -> None:
        self.losses += torch.stack([stack_losses(output) * counts, counts])
        if (margins := output.get("swap_margins")) is not None:
            wins = (margins.sign() + 1) / 2  # A tie is half a win.
            self.swaps += torch.stack([wins.sum(), wins.new_tensor(len(wins))])
        if influences is not None:
            extended = torch.nn.functional.pad(influences.to(self.moments.dtype), (0, 1), value=1)
            self.moments += extended.T @ extended

    def loss_metrics(self, weights: dict[str, float], across_ranks: Callable[[Tensor], Tensor]) -> dict[str, float]:
        sums, counts = across_ranks(self.losses)
        if not counts.any():
            raise ValueError("The evaluation data has no text to predict.")
        if not sums.isfinite().all():
            raise ValueError("The validation loss is not finite: these weights have diverged. Lower --learning_rate.")
        metrics = loss_metrics(sums / counts.clamp(min=1), weights)
        return metrics | {"loss": sum(weight * metrics.get(f"{name}_loss", 0) for name, weight in weights.items())}

    def flow_checks(self, across_ranks: Callable[[Tensor], Tensor]) -> dict[str, float]:
        moments = across_ranks(self.moments)
        mean = moments[-1, :-1] / moments[-1, -1].clamp(min=1)
        covariance = moments[:-1, :-1] / moments[-1, -1].clamp(min=1) - mean.outer(mean)
        # The participation ratio of the eigenvalues, without finding them.
        checks = {"effective_rank": float(covariance.trace() ** 2 / covariance.square().sum().clamp(min=1e-30))}

        wins, pairs = across_ranks(self.swaps).tolist()
        checks["swap_pairs"] = pairs
        if pairs:
            checks["swap_rate"] = wins / pairs
            checks["swap_rate_low"], checks["swap_rate_high"] = wilson_interval(wins / pairs, pairs)
        return checks
