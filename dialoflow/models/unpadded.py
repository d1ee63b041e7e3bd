"""The core's passes for training and scoring, without any work on padding or on states that nothing reads."""

from collections.abc import Callable
from contextvars import ContextVar
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers.models.gpt2.modeling_gpt2 import GPT2Block

from configuration_dialoflow import DialoFlowConfig, FlowConfig
from dialoflow.decoding.kernels import TokenHead
from dialoflow.models.chunked_loss import chunked_loss
from dialoflow.models.loss_vocabulary import LossVocabulary
from dialoflow.models.packed_attention import Attend, PackedAttention, PackedSwaps
from dialoflow.runtime.hardware import without_cudnn_attention
from flow_dialoflow import FlowHead, Padding, moved
from modeling_dialoflow import DialoFlowForConversation, Dialogues, DialoguesFlow, Swaps, Targets

# Beyond this many tokens on a CPU, a block keeps 40% less for its backward pass. Fewer take less than the gradients.
KEPT_TOKENS = 2048

_vocabulary: ContextVar[LossVocabulary] = ContextVar("vocabulary")  # Set while the losses are computed.


def uses_sdpa(config: FlowConfig) -> bool:
    """Whether the unpadded attention may stand in. Any other `attn_implementation` gets the stock blocks' own."""
    return config._attn_implementation == "sdpa"


def _recomputed(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Keep only the inputs for the backward pass. That repeats the function up to its last product, which it skips."""
    return checkpoint(function, inputs, use_reentrant=False)


class UnpaddedBlock(GPT2Block):
    """A GPT-2 block that also takes unpadded tokens, (tokens, width), when told how they `attend`."""

    def forward(
        self, hidden_states: Tensor, *args: Any, attend: Attend | None = None, keep: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        if attend is None:
            with without_cudnn_attention():  # Here, so that a checkpointed block is computed the same way again.
                return super().forward(hidden_states, *args, **kwargs)
        attention, mlp = self.attn, self.mlp
        projected = attention.c_attn(self.ln_1(hidden_states)).view(-1, 3, attention.num_heads, attention.head_dim)
        is_lean = projected.requires_grad and projected.is_cpu and len(projected) > KEPT_TOKENS

        def mix(states: Tensor) -> Tensor:
            mixed = attend(attention, states).flatten(1)
            return attention.c_proj(mixed if keep is None else mixed.index_select(0, keep))

        mixed = _recomputed(mix, projected) if is_lean else mix(projected)
        kept = hidden_states if keep is None else hidden_states.index_select(0, keep)
        hidden_states = kept + attention.resid_dropout(mixed)
        normed = self.ln_2(hidden_states)
        if not is_lean:
            return hidden_states + mlp(normed)
        return hidden_states + mlp.dropout(_recomputed(lambda inner: mlp.c_proj(mlp.act(inner)), mlp.c_fc(normed)))


class UnpaddedFlowHead(FlowHead):
    def run_blocks(self, inputs: Tensor, padding: Padding) -> Tensor:
        if not uses_sdpa(self.config):
            return super().run_blocks(inputs, padding)
        attend = PackedAttention(padding.lengths)
        for block in self.h:
            inputs = block(inputs, attend=attend)
        return inputs


class UnpaddedModel(DialoFlowForConversation):
    """Lays the dialogues end to end, encodes a swap's history only once, and takes the generation loss in chunks."""

    def __init__(self, config: DialoFlowConfig) -> None:
        super().__init__(config)
        # These classes add no state. New layers would draw their weights a second time.
        self.flow.__class__ = UnpaddedFlowHead
        for block in (*self.transformer.h, *self.flow.h):
            block.__class__ = UnpaddedBlock
        self._no_split_modules = {UnpaddedBlock.__name__, UnpaddedFlowHead.__name__}

    def encode_packed(
        self, ids: Tensor, positions: Tensor, segments: Tensor, attend: Attend, keep: Tensor | None = None
    ) -> Tensor:
        """The final states of packed tokens. With `keep`, the last block works out only those tokens."""
        backbone = self.transformer
        hidden = backbone.embed(ids, segments)
        hidden = backbone.drop(hidden + backbone.wpe(positions).to(hidden.device))
        *lower, top = backbone.h
        for block in lower:
            hidden = block(hidden, attend=attend)
        return backbone.ln_f(top(hidden, attend=attend, keep=keep)).to(ids.device)

    def _encode(self, dialogues: Dialogues, tokens: Tensor, swaps: Swaps | None = None) -> Tensor:
        if not uses_sdpa(self.config):
            return super()._encode(dialogues, tokens, swaps)
        host, tokens = dialogues.host, tokens.cpu()
        inputs, packed = [host.ids, host.positions, host.segments], None
        if swaps is not None:
            packed = PackedSwaps(self.config, dialogues, swaps)
            inputs = list(map(torch.cat, zip(inputs, (packed.ids, packed.positions, packed.segments), strict=True)))
            tokens = torch.cat([tokens, len(dialogues.ids) + packed.closing_tokens])
        ids, positions, segments, keep, places = moved(
            dialogues.ids.device, *inputs, *tokens.unique(return_inverse=True)
        )
        states = self.encode_packed(ids, positions, segments, PackedAttention(dialogues.lengths, packed), keep)
        return states.index_select(0, places)

    def _losses(self, flow: DialoguesFlow, hidden: Tensor, targets: Targets, *args: Any) -> dict[str, Tensor]:
        if type(self.lm_head) in (TokenHead, nn.Linear) and not self.lm_head.weight.is_meta:
            table = self.lm_head.weight
        else:  # An adapter or an offloading hook acts only when the layer is called.
            table = self.lm_head(torch.eye(self.config.n_embd, dtype=self.dtype, device=self.device)).T.contiguous()
        vocabulary = LossVocabulary(table, embeds=table is self.transformer.wte.weight)
        targets = copy(targets)
        targets.labels = vocabulary.places(targets.labels)
        token = _vocabulary.set(vocabulary)
        try:
            return super()._losses(flow, hidden, targets, *args)
        finally:
            _vocabulary.reset(token)

    def _apply_head(self, head: Any, influences: Tensor) -> Tensor:
        if (vocabulary := _vocabulary.get(None)) is None:
            return super()._apply_head(head, influences)
        if hasattr(head, "base_layer") or head.weight.is_meta or head.weight.device != influences.device:
            return vocabulary.weighted(vocabulary.select(super()._apply_head(head, influences), dim=1))
        inputs = influences.to(head.weight.dtype)
        if self.config.tie_vocabulary_heads:
            inputs, weight = functional.linear(inputs, head.weight), vocabulary.table.to(inputs.device)
        else:
            weight = vocabulary.select(head.weight)
        return functional.linear(inputs, weight, vocabulary.weighted(vocabulary.select(head.bias)).to(head.bias.dtype))

    def _generation_loss(self, hidden: Tensor, influences: Tensor, targets: Targets) -> Tensor:
        bias = self.generator_bias(influences)
        return chunked_loss(hidden, _vocabulary.get(), targets.labels, bias, targets.host.turns)
