"""The tokens over which the losses take their softmax: all of them, or a sample that stands for all."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_CENTRED_ROWS = 512  # At a time on a CPU, so that the fp32 difference stays in its cache.


class VocabularySample(NamedTuple):
    """Tokens in ascending order, each with the logarithm of how many tokens it stands for."""

    ids: Tensor
    log_weights: Tensor


def draw_sample(certain: Tensor, importance: Tensor, size: int, generator: torch.Generator) -> VocabularySample | None:
    """The `certain` tokens and `size` others, or None if that would be nearly all.

    This is priority sampling (Duffield, Lund and Thorup 2007): the weighted sum of any quantity over the sample, such
    as a softmax's denominator, is an unbiased estimate of its sum over the vocabulary.
    """
    if (total := size + int(certain.sum())) >= len(certain) - 1:
        return None
    importance = importance.masked_fill(certain, torch.inf)
    priorities, ids = (importance / (1 - torch.rand(len(certain), generator=generator))).topk(total + 1)
    ids = ids[:-1].sort().values
    return VocabularySample(ids, (priorities[-1] / importance[ids]).clamp(min=1).log())


_sample: ContextVar[VocabularySample | None] = ContextVar("vocabulary_sample", default=None)


@contextmanager
def sampled_softmax(sample: VocabularySample | None) -> Iterator[None]:
    """Within this, the losses read only these tokens, among which must be every label."""
    token = _sample.set(sample)
    try:
        yield
    finally:
        _sample.reset(token)


def product_dtype(weight: Tensor) -> torch.dtype:
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


class LossVocabulary:
    """The rows of the token `table` that one pass reads, prepared once for all its heads.

    `embeds` says that the input is looked up in the same table. Its gradient is then dense anyway, and the sample's
    rows are added to that.
    """

    def __init__(self, table: Tensor, embeds: bool) -> None:
        self.sample = _sample.get()
        if self.sample is not None:
            table = functional.embedding(self.sample.ids.to(table.device), table, sparse=embeds and table.is_cpu)
        dtype = product_dtype(table)
        # In fp16 the table stays wide, since its gradient could overflow.
        kept = dtype if dtype == torch.bfloat16 else table.dtype
        self.table: Tensor = table if dtype == torch.float32 else _Centred.apply(table, kept)

    def places(self, labels: Tensor) -> Tensor:
        return labels if self.sample is None else torch.searchsorted(self.sample.ids.to(labels.device), labels)

    def select(self, tensor: Tensor, dim: int = 0) -> Tensor:
        return tensor if self.sample is None else tensor.index_select(dim, self.sample.ids.to(tensor.device))

    def weighted(self, logits: Tensor) -> Tensor:
        return logits if self.sample is None else logits + self.sample.log_weights.to(logits.device)


class _Centred(torch.autograd.Function):
    """GPT-2's logits lie near -100, where bf16 has steps of 0.5.

    Taking one vector from every row moves them near 0, and leaves a softmax and its gradient as they are.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, dtype: torch.dtype) -> Tensor:
        centre, centred = table[::64].mean(0), torch.empty_like(table, dtype=dtype)
        size = _CENTRED_ROWS if table.is_cpu else len(table)
        for rows, out in zip(table.split(size), centred.split(size), strict=True):
            torch.sub(rows, centre, out=out)
        return centred

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None
