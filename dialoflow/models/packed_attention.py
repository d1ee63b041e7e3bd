"""Attention over dialogues that lie end to end without padding, which keeps them apart."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional
from transformers.models.gpt2.modeling_gpt2 import GPT2Attention

from configuration_dialoflow import DialoFlowConfig
from modeling_dialoflow import Dialogues, Swaps, runs

# Maps a layer and its queries, keys and values, (tokens, 3, heads, head width), to (tokens, heads, head width).
Attend = Callable[[GPT2Attention, Tensor], Tensor]


class PackedSwaps:
    """Utterances that stand in for real ones. Each reads the real history, which is so encoded only once.

    Attributes:
        ids, positions, segments, swaps, history_lengths: One entry a token.
        starts, closing_tokens: One entry a swap.
        lengths: The tokens of each dialogue's swaps.
    """

    def __init__(self, config: DialoFlowConfig, dialogues: Dialogues, swaps: Swaps) -> None:
        self.ids = swaps.ids
        is_context = self.ids == self.ids.new_tensor(config.context_token_id)
        self.starts, self.swaps, offsets = runs(is_context.roll(1))
        replaced_starts = dialogues.turn_starts[swaps.turns[self.swaps]]
        self.history_lengths = dialogues.positions[replaced_starts]
        self.positions = self.history_lengths + offsets
        self.segments = dialogues.segments[replaced_starts]
        self.closing_tokens = is_context.nonzero().squeeze(1)
        owners = torch.searchsorted(dialogues.last_tokens, replaced_starts)
        self.lengths: list[int] = owners.bincount(minlength=len(dialogues.lengths)).tolist()


def _has_varlen_kernel(states: Tensor) -> bool:
    return (
        states.is_cuda
        and states.dtype in (torch.float16, torch.bfloat16)
        and states.shape[-1] % 8 == 0
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(states.device)[0] >= 8
    )


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, *, dropout: float, scale: float
) -> Tensor:
    """Attention within one sequence of (tokens, heads, head width); causal unless there is a mask."""
    queries, keys, values = (part.transpose(0, 1) for part in (queries, keys, values))
    if queries.is_cpu and queries.dtype == torch.bfloat16 and queries.requires_grad:
        # The fused CPU kernel's backward pass takes three times as long as these products in bf16.
        hidden = queries.new_full((queries.shape[1], keys.shape[1]), -torch.inf)
        bias = hidden.triu_(1) if mask is None else hidden.masked_fill_(mask, 0)
        weights = torch.baddbmm(bias, queries, keys.mT, alpha=scale).softmax(-1)
        return (functional.dropout(weights, dropout) @ values).transpose(0, 1)
    mixed = functional.scaled_dot_product_attention(
        queries[None], keys[None], values[None], attn_mask=mask, dropout_p=dropout, is_causal=mask is None, scale=scale
    )
    return mixed[0].transpose(0, 1)


class PackedAttention:
    """Causal attention within each of the packed sequences. The swaps' tokens, if any, follow all the real ones."""

    def __init__(self, lengths: list[int], swaps: PackedSwaps | None = None) -> None:
        self.lengths = lengths
        self.swaps = swaps
        self._swap_masks: list[Tensor] | None = None
        self._varlen_plan: tuple[Tensor | None, Tensor, Tensor, int] | None = None

    def __call__(self, layer: GPT2Attention, states: Tensor) -> Tensor:
        dropout = layer.attn_dropout.p if layer.training else 0.0
        if not dropout and _has_varlen_kernel(states):
            return self._attend_varlen(states, layer.scaling)

        attend = partial(_attend, dropout=dropout, scale=layer.scaling)
        # One split has one concatenation as its gradient; slices would each allocate a whole zero tensor.
        pieces = [piece.unbind(1) for piece in states.split(self.lengths + (self.swaps.lengths if self.swaps else []))]
        real, swapped = pieces[: len(self.lengths)], pieces[len(self.lengths) :]
        outputs = [attend(*piece) for piece in real]
        for (_, keys, values), (queries, own_keys, own_values), mask in zip(real, swapped, self._masks(), strict=False):
            if len(queries):
                history = mask.shape[1] - len(queries)
                keys, values = torch.cat([keys[:history], own_keys]), torch.cat([values[:history], own_values])
                outputs.append(attend(queries, keys, values, mask.to(states.device)))
        return torch.cat(outputs)

    def _masks(self) -> list[Tensor]:
        """For each dialogue, what its swaps' tokens see of the real tokens and of each other."""
        if self._swap_masks is None and self.swaps is not None:
            self._swap_masks = []
            histories = self.swaps.history_lengths.cpu().split(self.swaps.lengths)
            for history, swap in zip(histories, self.swaps.swaps.cpu().split(self.swaps.lengths), strict=True):
                sees_real = torch.arange(int(history.max()) if len(history) else 0) < history[:, None]
                mask = torch.cat([sees_real, (swap == swap[:, None]).tril()], dim=1)
                self._swap_masks.append(mask.to(self.swaps.ids.device, non_blocking=True))
        return self._swap_masks or []

    def _attend_varlen(self, states: Tensor, scale: float) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn

        if self._varlen_plan is None:
            self._varlen_plan = self._plan_varlen(states.device)
        key_tokens, query_offsets, key_offsets, longest = self._varlen_plan
        queries, keys, values = states.unbind(1)
        if key_tokens is not None:
            key_tokens = key_tokens.to(states.device)
            keys, values = keys[key_tokens], values[key_tokens]
        query_offsets, key_offsets = query_offsets.to(states.device), key_offsets.to(states.device)
        # The causal window is aligned to a sequence's last key, so a swap sees the whole history before it.
        mixed = varlen_attn(
            queries, keys, values, query_offsets, key_offsets, longest, longest, scale=scale, window_size=(-1, 0)
        )
        assert isinstance(mixed, Tensor)
        return mixed

    def _plan_varlen(self, device: torch.device) -> tuple[Tensor | None, Tensor, Tensor, int]:
        """Each swap is a sequence of its own, whose keys are its history's and then its own."""
        query_lengths, key_lengths, key_tokens = list(self.lengths), list(self.lengths), None
        if (swaps := self.swaps) is not None:
            *dialogue_starts, total = accumulate(self.lengths, initial=0)
            owner_starts = torch.tensor(dialogue_starts).repeat_interleave(torch.tensor(swaps.lengths))
            history_lengths = swaps.history_lengths.cpu()
            spans = [torch.arange(total)]
            for start, closing in zip(swaps.starts.tolist(), swaps.closing_tokens.tolist(), strict=True):
                history = int(history_lengths[start])
                spans += [owner_starts[start] + torch.arange(history), total + torch.arange(start, closing + 1)]
                query_lengths.append(closing + 1 - start)
                key_lengths.append(history + query_lengths[-1])
            key_tokens = torch.cat(spans).to(device)
        query_offsets, key_offsets = (
            torch.tensor(list(accumulate(lengths, initial=0)), dtype=torch.int32, device=device)
            for lengths in (query_lengths, key_lengths)
        )
        return key_tokens, query_offsets, key_offsets, max(key_lengths)
