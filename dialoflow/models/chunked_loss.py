"""The generation loss without its logits in memory."""

from typing import Any

import torch
from torch import Tensor

CHUNK_TOKENS = 1024


def chunked_loss(hidden: Tensor, weight: Tensor, bias: Tensor | None, turns: Tensor, labels: Tensor) -> Tensor:
    """The summed cross entropy of `labels` under softmax(hidden @ weight.T + bias[turns]), a chunk at a time."""
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    with torch.autocast(device, enabled=False):
        return _ChunkedCrossEntropy.apply(hidden, weight, bias, turns, labels, dtype, torch.is_grad_enabled())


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
        # GPT-2's logits lie near -100, where bf16 has steps of 0.5. Taking one vector from every row moves them
        # near 0 and leaves the softmax as it is.
        table = torch.sub(weight, weight[::64].mean(0), out=torch.empty_like(weight, dtype=dtype))
        inputs = hidden.to(dtype)
        bias_rows = None if bias is None else bias.to(dtype)
        wanted = [with_gradients and needed for needed in ctx.needs_input_grad[:3]]
        hidden_gradient = torch.empty_like(hidden) if wanted[0] else None
        weight_gradient = None
        bias_gradient = torch.zeros_like(bias) if bias is not None and wanted[2] else None

        total = hidden.new_zeros((), dtype=torch.float32)
        size = -(-len(labels) // -(-len(labels) // CHUNK_TOKENS)) if len(labels) else 1
        buffer = table.new_empty(size, len(table))
        # Small probabilities underflow in fp16; bf16 has fp32's range.
        softmax_dtype = torch.float32 if dtype == torch.float16 else dtype
        for start in range(0, max(len(labels), 1), size):
            chunk = slice(start, start + size)
            logits = buffer[: len(labels[chunk])]
            if bias_rows is None:
                torch.mm(inputs[chunk], table.T, out=logits)
            else:
                torch.index_select(bias_rows, 0, turns[chunk], out=logits).addmm_(inputs[chunk], table.T)
            logits = logits.to(softmax_dtype)
            probabilities = torch.softmax(logits, dim=-1, out=logits)
            chosen = probabilities.gather(1, labels[chunk, None])
            total -= chosen.float().clamp(min=torch.finfo(torch.float32).tiny).log().sum()
            if not any(wanted):
                continue
            errors = probabilities.scatter_(1, labels[chunk, None], chosen - 1).to(dtype)
            if hidden_gradient is not None:
                hidden_gradient[chunk] = errors @ table
            if wanted[1]:
                product = errors.T @ inputs[chunk]
                weight_gradient = product.to(weight.dtype) if weight_gradient is None else weight_gradient.add_(product)
            if bias_gradient is not None:
                rows, members = turns[chunk].unique_consecutive(return_inverse=True)
                membership = members == torch.arange(len(rows), device=rows.device)[:, None]
                bias_gradient.index_add_(0, rows, (membership.to(dtype) @ errors).to(bias_gradient.dtype))
        ctx.save_for_backward(hidden_gradient, weight_gradient, bias_gradient)
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if part is None else part * scale for part in ctx.saved_tensors), None, None, None, None
