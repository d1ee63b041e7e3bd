"""The generation loss without its logits in memory."""

from typing import Any

import torch
from torch import Tensor

from dialoflow.models.loss_vocabulary import LossVocabulary, product_dtype

CHUNK_TOKENS = 1024
_GPU_CHUNK_FACTOR = 4  # A GPU waits for its launches. In fp16, the sum over a longer chunk could overflow.


def chunked_loss(
    hidden: Tensor, vocabulary: LossVocabulary, places: Tensor, bias: Tensor | None = None, turns: Tensor | None = None
) -> Tensor:
    """The summed cross entropy of the tokens at `places` under softmax(hidden @ table.T + bias[turns]).

    `turns` ascend. With them on the CPU, nothing here waits for a GPU.
    """
    table = vocabulary.table.to(hidden.device)
    if bias is None and vocabulary.sample is not None:
        bias, turns = vocabulary.weighted(hidden.new_zeros(1, 1)), torch.zeros(len(places), dtype=torch.long)
    dtype = product_dtype(table)
    with torch.autocast(hidden.device.type, enabled=False):
        return _ChunkedCrossEntropy.apply(hidden, table, bias, turns, places, dtype, torch.is_grad_enabled())


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so that none are kept or computed twice."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        turns: Tensor,
        labels: Tensor,
        dtype: torch.dtype,
        with_gradients: bool,
    ) -> Tensor:
        table, inputs = weight.to(dtype), hidden.to(dtype)
        if bias is not None:
            bias_rows, owners = bias.to(dtype), turns.to(hidden.device, non_blocking=True)
        hidden_gradient, weight_gradient, bias_gradient = gradients = [
            torch.zeros_like(part) if part is not None and with_gradients and needed else None
            for part, needed in zip((hidden, weight, bias), ctx.needs_input_grad, strict=False)
        ]

        total = hidden.new_zeros((), dtype=torch.float32)
        most = CHUNK_TOKENS * (1 if hidden.is_cpu or dtype == torch.float16 else _GPU_CHUNK_FACTOR)
        size = -(-len(labels) // -(-len(labels) // most)) if len(labels) else 1
        buffer = table.new_empty(size, len(table))
        # Small probabilities underflow in fp16; bf16 has fp32's range.
        softmax_dtype = torch.float32 if dtype == torch.float16 else dtype
        for start in range(0, len(labels), size):
            chunk = slice(start, start + size)
            logits = buffer[: len(labels[chunk])]
            if bias is None:
                torch.mm(inputs[chunk], table.T, out=logits)
            else:
                torch.index_select(bias_rows, 0, owners[chunk], out=logits).addmm_(inputs[chunk], table.T)
            logits = logits.to(softmax_dtype)
            probabilities = torch.softmax(logits, dim=-1, out=logits)
            chosen = probabilities.gather(1, labels[chunk, None])
            total -= chosen.float().clamp(min=torch.finfo(torch.float32).tiny).log().sum()
            if all(gradient is None for gradient in gradients):
                continue
            errors = probabilities.scatter_(1, labels[chunk, None], chosen - 1).to(dtype)
            if hidden_gradient is not None:
                hidden_gradient[chunk] = errors @ table
            if weight_gradient is not None:
                _add_product(weight_gradient, errors.T, inputs[chunk])
            if bias_gradient is not None:
                first, end = int(turns[start]), int(turns[chunk][-1]) + 1
                membership = owners[chunk] == torch.arange(first, end, device=owners.device)[:, None]
                _add_product(bias_gradient[first:end], membership.to(dtype), errors)
        ctx.save_for_backward(*gradients)
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if part is None else part * scale for part in ctx.saved_tensors), None, None, None, None


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    else:
        total.add_(left @ right)
