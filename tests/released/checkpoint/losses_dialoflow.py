"""The losses, as sums over their targets, and the similarity that the Flow score is made of."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

try:
    from .packing_dialoflow import PackedDialogues, PackedSwaps  # type: ignore
except ImportError:
    from packing_dialoflow import PackedDialogues, PackedSwaps

IGNORED = -100
CHUNK_TOKENS = 1024


def similarity(predicted: Tensor, real: Tensor) -> Tensor:
    """s_k = cos x min(norms) / max(norms), which is the dot product over the larger squared norm; 0 for two zeros."""
    larger = torch.maximum(predicted.square().sum(-1), real.square().sum(-1))
    return (predicted * real).sum(-1) / larger.clamp(min=1e-20)


class Targets:
    """What each loss is a mean over. Markers are never targets, whatever the labels say.

    Attributes:
        tokens, labels, turns: The tokens whose successor is a target, that successor, and their utterance.
        word_labels, word_turns: The targets that are text, and their utterance.
        closed: Indices into `closed_turns` of the utterances that hold a target.
    """

    def __init__(self, config: Any, dialogues: PackedDialogues, labels: Tensor) -> None:
        labels = labels.to(dialogues.ids.device)[dialogues.present]
        markers = labels.new_tensor([IGNORED, *config.control_token_ids])
        is_target = ~torch.isin(labels, markers) & (dialogues.positions > 0)
        self.tokens = is_target.nonzero().squeeze(1) - 1
        self.labels = labels[self.tokens + 1]
        self.turns = dialogues.turns[self.tokens]
        is_word = ~torch.isin(self.labels, labels.new_tensor(config.eos_token_id))
        self.word_labels, self.word_turns = self.labels[is_word], self.turns[is_word]
        self.closed = torch.isin(dialogues.closed_turns, self.turns).nonzero().squeeze(1)
        self._is_closed_word = torch.isin(self.word_turns, dialogues.closed_turns)

    def closed_words(self, dialogues: PackedDialogues) -> tuple[Tensor, Tensor]:
        """The words of the closed utterances, with their indices into `closed_turns`."""
        turns = self.word_turns[self._is_closed_word]
        return self.word_labels[self._is_closed_word], torch.searchsorted(dialogues.closed_turns, turns)

    def counts(self, swaps: PackedSwaps | None) -> Tensor:
        """The number of terms in each loss, in the order of `LOSS_NAMES`."""
        swap_count = 0 if swaps is None else len(swaps.turns)
        counts = [
            len(self.labels),
            len(self.closed),
            len(self.word_labels),
            int(self._is_closed_word.sum()),
            swap_count,
        ]
        return self.labels.new_tensor(counts)


def bag_of_words_loss(logits: Tensor, words: Tensor, rows: Tensor) -> Tensor:
    """The summed cross entropy of `words`, each under its row of `logits`: one softmax an utterance."""
    return -functional.log_softmax(logits, dim=-1, dtype=torch.float32)[rows, words].sum()


def generator_loss(hidden: Tensor, weight: Tensor, bias: Tensor | None, turns: Tensor, labels: Tensor) -> Tensor:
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
