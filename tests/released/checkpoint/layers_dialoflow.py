"""GPT-2's blocks on packed dialogues, and the Flow module."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.gpt2.modeling_gpt2 import GPT2Block, GPT2Model

try:
    from .packing_dialoflow import Attend, PackedAttention  # type: ignore
    from .products_dialoflow import FeedForward, Projection  # type: ignore
except ImportError:
    from packing_dialoflow import Attend, PackedAttention
    from products_dialoflow import FeedForward, Projection


class DialoFlowBlock(GPT2Block):
    """A GPT-2 block that also takes unpadded tokens, (tokens, width), when told how they `attend`."""

    def __init__(self, config: Any, layer_idx: int) -> None:
        super().__init__(config, layer_idx=layer_idx)
        for layer in (self.attn.c_attn, self.attn.c_proj, self.mlp.c_fc, self.mlp.c_proj):
            layer.__class__ = Projection  # It adds no state; new layers would draw their weights a second time.
        self.mlp.__class__ = FeedForward

    def forward(
        self, hidden_states: Any, *args: Any, attend: Attend | None = None, keep: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        if attend is None:
            return super().forward(hidden_states, *args, **kwargs)
        attention = self.attn
        projected = attention.c_attn(self.ln_1(hidden_states))
        mixed = attend(attention, projected.view(-1, 3, attention.num_heads, attention.head_dim)).flatten(1)
        if keep is not None:
            hidden_states, mixed = hidden_states[keep], mixed[keep]
        hidden_states = hidden_states + attention.resid_dropout(attention.c_proj(mixed))
        return hidden_states + self.mlp(self.ln_2(hidden_states))


def _blocks(config: Any, count: int) -> nn.ModuleList:
    return nn.ModuleList(DialoFlowBlock(config, layer_idx=index) for index in range(count))


class DialoFlowBackbone(GPT2Model):
    """GPT-2 with a segment embedding of one row a speaker."""

    _no_split_modules = ["DialoFlowBlock"]

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.h = _blocks(config, config.n_layer)
        self.segment_embedding = nn.Embedding(2, config.n_embd)
        self.post_init()

    def embed(self, ids: Tensor, segments: Tensor) -> Tensor:
        tokens = self.wte(ids)
        return tokens + self.segment_embedding(segments).to(tokens.device)

    def encode(
        self, ids: Tensor, positions: Tensor, segments: Tensor, attend: Attend, keep: Tensor | None = None
    ) -> Tensor:
        """The final states of packed tokens. With `keep`, the last block works out only those tokens."""
        hidden = self.embed(ids, segments)
        hidden = self.drop(hidden + self.wpe(positions).to(hidden.device))
        *lower, top = self.h
        for block in lower:
            hidden = block(hidden, attend=attend)
        return self.ln_f(top(hidden, attend=attend, keep=keep)).to(ids.device)


class ContextNorm(nn.Module):
    """Standardises each dimension by running statistics, then gives the vector a mean square of 1.

    A few dimensions of GPT-2's states are a hundred times the rest, and would decide every loss and cosine alone.
    A trainer sets `deferred` and calls `update` once a step, so that the split of a batch changes nothing.
    """

    momentum = 0.3
    mean: Tensor
    variance: Tensor
    updates: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("updates", torch.zeros((), dtype=torch.long))
        self.deferred = False
        self.moments: Tensor | None = None

    def forward(self, states: Tensor) -> Tensor:
        standardized = (states.float() - self.mean.float()) * (self.variance.float() + 1e-5).rsqrt()
        return nn.functional.rms_norm(standardized, standardized.shape[-1:], eps=1e-6)

    @torch.no_grad()
    def observe(self, states: Tensor) -> None:
        """Add to `moments`: the count, sum and sum of squares of the states' distance from the running mean."""
        offsets = states.to(self.mean.device, torch.float32) - self.mean
        moments = torch.stack([torch.ones_like(offsets), offsets, offsets.square()]).sum(1)
        self.moments = moments if self.moments is None else self.moments + moments
        if not self.deferred:
            self.update()

    @torch.no_grad()
    def update(self) -> None:
        if self.moments is None:
            return
        (count, total, squares), self.moments = self.moments, None
        shift = total / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - shift.square()).clamp(min=0)
        # A plain average at first, so that the starting values are soon forgotten.
        rate = (1 / (self.updates + 1)).clamp(min=self.momentum) * (count > 1)
        self.mean += rate * shift
        self.variance += rate * (variance - self.variance)
        self.updates += count[0] > 1


class FlowModule(nn.Module):
    """Predicts the next context from those so far."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.wpe = nn.Embedding(config.n_flow_positions, config.n_embd)
        self.h = _blocks(config, config.n_flow_layer)
        self.ln_f = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)

    def forward(self, contexts: Tensor, turn_numbers: Tensor, turn_counts: list[int]) -> Tensor:
        positions = self.wpe(turn_numbers)
        hidden = contexts.to(positions.dtype) + positions
        attend = PackedAttention(turn_counts)
        for block in self.h:
            hidden = block(hidden, attend=attend)
        return self.ln_f(hidden).float()
