"""Attention over dialogues that lie end to end without padding, which keeps them apart."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers.models.gpt2.modeling_gpt2 import GPT2Attention

from configuration_dialoflow import DialoFlowConfig
from dialoflow.runtime.hardware import without_cudnn_attention
from flow_dialoflow import moved
from modeling_dialoflow import CPU, Dialogues, Swaps, runs

# Maps a layer and its queries, keys and values, (tokens, 3, heads, head width), to (tokens, heads, head width).
Attend = Callable[[GPT2Attention, Tensor], Tensor]


class PackedSwaps:
    """Utterances that stand in for real ones. Each reads the real history, which is so encoded only once.

    Attributes:
        ids, positions, segments, swaps, history_lengths: One entry a token. All tensors are on the CPU.
        starts, closing_tokens, history_starts: One entry a swap.
        lengths: The tokens of each dialogue's swaps.
    """

    def __init__(self, config: DialoFlowConfig, dialogues: Dialogues, swaps: Swaps) -> None:
        dialogues, (self.ids, turns) = dialogues.host, moved(CPU, *swaps)
        is_context = self.ids == config.context_token_id
        self.starts, self.swaps, offsets = runs(is_context.roll(1))
        replaced_starts = dialogues.turn_starts[turns[self.swaps]]
        self.history_lengths = dialogues.positions[replaced_starts]
        self.history_starts = (replaced_starts - self.history_lengths)[self.starts]
        self.positions = self.history_lengths + offsets
        self.segments = dialogues.segments[replaced_starts]
        self.closing_tokens = is_context.nonzero().squeeze(1)
        owners = torch.searchsorted(dialogues.last_tokens, replaced_starts)
        self.lengths: list[int] = owners.bincount(minlength=len(dialogues.lengths)).tolist()


class Sequences(NamedTuple):
    """Packed sequences, as a variable-length kernel takes them. A sequence's last query is that of its last key."""

    query_offsets: Tensor
    key_offsets: Tensor
    most_queries: int
    most_keys: int


# These call the operators behind `varlen_attn`, which has neither dropout nor fp32, and may choose cuDNN.
def _flash(queries: Tensor, keys: Tensor, values: Tensor, sequences: Sequences, dropout: float, scale: float) -> Tensor:
    attend = torch.ops.aten._flash_attention_forward.default
    return attend(queries, keys, values, *sequences, dropout, is_causal=True, return_debug_mask=False, scale=scale)[0]


def _efficient(
    queries: Tensor, keys: Tensor, values: Tensor, sequences: Sequences, dropout: float, scale: float
) -> Tensor:
    attend, causal_from_the_end = torch.ops.aten._efficient_attention_forward.default, 2
    batch = queries[None], keys[None], values[None]
    return attend(*batch, None, *sequences, dropout, causal_from_the_end, queries.requires_grad, scale=scale)[0][0]


@cache
def _is_ampere_or_later(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device)[0] >= 8


def _varlen_kernel(states: Tensor, dropout: float) -> Callable[..., Tensor] | None:
    """One that attends within all sequences at once, if there is one for these states."""
    if not states.is_cuda or states.shape[-1] % 8 or states.shape[-1] > 128:
        return None
    backends, is_recent = torch.backends.cuda, _is_ampere_or_later(states.device)
    has_flash = is_recent and backends.is_flash_attention_available() and backends.flash_sdp_enabled()
    if has_flash and states.dtype in (torch.float16, torch.bfloat16):
        return _flash
    has_efficient = not torch.version.hip and backends.mem_efficient_sdp_enabled()
    return _efficient if has_efficient and not dropout and states.dtype in (torch.float16, torch.float32) else None


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, *, dropout: float, scale: float
) -> Tensor:
    """Attention within one sequence of (tokens, heads, head width); causal unless there is a mask."""
    queries, keys, values = (part.transpose(0, 1) for part in (queries, keys, values))
    if queries.is_cpu and queries.dtype == torch.bfloat16 and queries.requires_grad:
        # The fused CPU kernel's backward pass takes three times as long as these products in bf16.
        # oneDNN compiles a kernel for each shape, so lengths are rounded up.
        length = queries.shape[1]
        queries, keys, values = (
            functional.pad(part, (0, 0, 0, -part.shape[1] % 32)) for part in (queries, keys, values)
        )
        bias = queries.new_full((queries.shape[1], keys.shape[1]), -torch.inf).triu_(1)
        if mask is not None:
            bias[:length].fill_(-torch.inf)[:, : mask.shape[1]].masked_fill_(mask, 0)
        weights = torch.baddbmm(bias, queries, keys.mT, alpha=scale).softmax(-1)
        return (functional.dropout(weights, dropout) @ values)[:, :length].transpose(0, 1)
    with without_cudnn_attention():
        mixed = functional.scaled_dot_product_attention(
            queries[None], keys[None], values[None], mask, dropout, is_causal=mask is None, scale=scale
        )
    return mixed[0].transpose(0, 1)


class PackedAttention:
    """Causal attention within each of the packed sequences. The swaps' tokens, if any, follow all the real ones."""

    def __init__(self, lengths: list[int], swaps: PackedSwaps | None = None) -> None:
        self.lengths = lengths
        self.swaps = swaps
        self._masks: dict[torch.device, list[Tensor]] = {}
        self._plans: dict[torch.device, tuple[Sequences, Tensor | None]] = {}

    def __call__(self, layer: GPT2Attention, states: Tensor) -> Tensor:
        dropout = layer.attn_dropout.p if layer.training else 0.0
        device = states.device
        if kernel := _varlen_kernel(states, dropout):
            if device not in self._plans:
                self._plans[device] = self._plan(device)
            sequences, key_tokens = self._plans[device]
            queries, keys, values = states.unbind(1)
            if key_tokens is not None:
                keys, values = keys.index_select(0, key_tokens), values.index_select(0, key_tokens)
            return kernel(queries, keys, values, sequences, dropout, layer.scaling)

        if device not in self._masks:
            self._masks[device] = moved(device, *self._swap_masks())
        attend = partial(_attend, dropout=dropout, scale=layer.scaling)
        # One split has one concatenation as its gradient; slices would each allocate a whole zero tensor.
        pieces = [piece.unbind(1) for piece in states.split(self.lengths + (self.swaps.lengths if self.swaps else []))]
        real, swapped = pieces[: len(self.lengths)], pieces[len(self.lengths) :]
        outputs = [attend(*piece) for piece in real]
        masks = self._masks[device]
        for (_, keys, values), (queries, own_keys, own_values), mask in zip(real, swapped, masks, strict=False):
            if len(queries):
                history = mask.shape[1] - len(queries)
                keys, values = torch.cat([keys[:history], own_keys]), torch.cat([values[:history], own_values])
                outputs.append(attend(queries, keys, values, mask))
        return torch.cat(outputs)

    def _swap_masks(self) -> Iterator[Tensor]:
        """For each dialogue, what its swaps' tokens see of the real tokens and of each other."""
        if (swaps := self.swaps) is not None:
            histories = swaps.history_lengths.split(swaps.lengths)
            for history, swap in zip(histories, swaps.swaps.split(swaps.lengths), strict=True):
                sees_real = torch.arange(int(history.max()) if len(history) else 0, device=CPU) < history[:, None]
                yield torch.cat([sees_real, (swap == swap[:, None]).tril()], dim=1)

    def _plan(self, device: torch.device) -> tuple[Sequences, Tensor | None]:
        """Each swap is a sequence of its own, whose keys are its history's and then its own. Also the keys' tokens."""
        queries = keys = torch.tensor(self.lengths, device=CPU)
        key_tokens, real = None, sum(self.lengths)
        if (swaps := self.swaps) is not None and len(swaps.starts):
            own, histories = swaps.closing_tokens + 1 - swaps.starts, swaps.history_lengths[swaps.starts]
            queries, keys = torch.cat([queries, own]), torch.cat([keys, histories + own])
            starts = functional.pad(torch.stack([swaps.history_starts, real + swaps.starts], 1).flatten(), (1, 0))
            sizes = functional.pad(torch.stack([histories, own], 1).flatten(), (1, 0), value=real)
            shifts = (starts - (sizes.cumsum(0) - sizes)).repeat_interleave(sizes)
            key_tokens = shifts + torch.arange(len(shifts), device=CPU)
        offsets = (functional.pad(lengths.cumsum(0), (1, 0)).int() for lengths in (queries, keys))
        query_offsets, key_offsets, key_tokens = moved(device, *offsets, key_tokens)
        return Sequences(query_offsets, key_offsets, int(queries.max()), int(keys.max())), key_tokens
