"""The backbone in one call of ONNX Runtime, which writes keys and values into torch's tensors."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import numpy
import torch
from torch import Tensor
from transformers import Cache
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from dialoflow.decoding.graph import Graph
from dialoflow.decoding.graph_blocks import BlocksPart, add_inputs
from dialoflow.decoding.rounding import Rounded
from dialoflow.decoding.shared_cache import HIDDEN, SharedPromptCache
from modeling_dialoflow import Dialogues

# 4 bits pay where reading the weights takes the time. The rule is by prompt, so that the batch changes no reply.
MOST_TOKENS_IN_FOUR_BITS = 2
_TOKENS_AT_ONCE = 320  # More are no faster, and the runtime keeps the memory of its largest run.


class GraphBackbone:
    """Prompts are read in 8 bits. A step that adds few tokens to each of them takes `step_bits`."""

    def __init__(
        self, graph: Graph, backbone: Any, blocks: Iterable[tuple[Any, list[Rounded]]], step_bits: int
    ) -> None:
        add_inputs(graph, len(backbone.h))
        self.parts = {bits: BlocksPart(graph, backbone.config, bits) for bits in sorted({8, step_bits})}
        self.last_bits, self._step_bits = 8, step_bits
        for number, (block, layers) in enumerate(blocks):
            for part in self.parts.values():
                part.add_block(number, block, layers)
        for part in self.parts.values():
            part.add_final_norm(backbone.ln_f)

    def read_prompts(self, backbone: Any, prompts: Dialogues, cache: SharedPromptCache) -> Tensor:
        """Fill the cache, and give the final states of `prompts.flow_tokens`."""
        buffers = [cache.add_buffer(block.attn, torch.empty(0)) for block in backbone.h]
        keep, order = prompts.flow_tokens.unique(return_inverse=True)
        starts, parts = list(accumulate(prompts.lengths, initial=0)), []
        for rows in _groups(prompts.lengths, spare=cache.max_new_tokens * cache.copies):
            tokens, counts = slice(starts[rows.start], starts[rows.stop]), numpy.array(prompts.lengths[rows])
            hidden = _embed(backbone, prompts.ids[tokens], prompts.positions[tokens], prompts.segments[tokens])
            kept = keep[(tokens.start <= keep) & (keep < tokens.stop)] - tokens.start
            run = self._bound([part[rows] for buffer in buffers for part in buffer], counts, kept.numpy())
            parts.append(run(hidden, _mask(prompts.present[rows], int(counts.max()))))
        return torch.cat(parts)[order]

    def step(self, backbone: Any, tokens: Tensor, cache: SharedPromptCache) -> Tensor:
        """The final states of one more token a copy."""
        if cache.bound_step is None:
            counts = numpy.full(len(cache.prompts), cache.copies)
            cache.bound_step = self._bound([part for buffer in cache.buffers for part in buffer], counts, is_step=True)
        hidden = _embed(backbone, *cache.advance(tokens))
        return cache.bound_step(hidden, cache.mask)

    def __call__(
        self,
        backbone: Any,
        inputs_embeds: Tensor,
        attention_mask: Tensor,
        position_ids: Tensor,
        cache: Cache | None,
        **_: Any,
    ) -> Any:
        """`GPT2Model.forward`, with a `DynamicCache` or none."""
        rows, length, width = inputs_embeds.shape
        heads = backbone.config.n_head
        blank, caches = inputs_embeds.new_zeros(rows, heads, length, width // heads), list[Tensor]()
        for layer in range(len(backbone.h)):
            caches += (blank.clone(), blank.clone()) if cache is None else cache.update(blank, blank, layer)
        run = self._bound(caches, numpy.full(rows, length), is_step=attention_mask.shape[1] > length)
        states = run((inputs_embeds + backbone.wpe(position_ids)).flatten(0, 1), _mask(attention_mask, length))
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=states.view(rows, length, width))

    def _bound(
        self, caches: list[Tensor], counts: numpy.ndarray, keep: numpy.ndarray | None = None, is_step: bool = False
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """A pass over `counts` tokens a row, which take the last slots that a mask (rows, 1, most, slots) covers."""
        bits = self._step_bits if is_step and counts.max() <= MOST_TOKENS_IN_FOUR_BITS else 8
        binding, present = self.parts[bits].binding(caches), numpy.arange(counts.max()) < counts[:, None]
        layout: dict[str, numpy.ndarray] = {
            "counts": counts.astype(numpy.int32),
            "spread": present.cumsum().reshape(present.shape) - 1,
            "pack": numpy.argwhere(present),
            "keep": numpy.arange(counts.sum()) if keep is None else keep,
        }

        def run(hidden: Tensor, mask: Tensor) -> Tensor:
            self.last_bits, slots = bits, mask.shape[-1]
            ends = {"slots": numpy.int32(slots), "last_slots": numpy.full(len(mask), slots - 1, numpy.int32)}
            inputs = layout | ends | {"hidden": hidden.numpy(), "mask": mask.numpy()}
            return self.parts[bits].run(binding, inputs, len(layout["keep"]), hidden.shape[1])

        return run


def _embed(backbone: Any, ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
    return backbone.embed(ids, segments) + backbone.wpe(positions)


def _mask(present: Tensor, queries: int) -> Tensor:
    return torch.where(present[:, None, None].bool(), 0.0, HIDDEN).expand(-1, 1, queries, -1)


def _groups(lengths: list[int], spare: int) -> Iterable[slice]:
    """Runs of prompts to read at once. The padding of their queries must fit the `spare` slots behind them."""
    start = 0
    for end in range(1, len(lengths) + 1):
        more = lengths[start : end + 1]
        if end == len(lengths) or len(more) * max(more) > _TOKENS_AT_ONCE or max(more) - min(more) > spare:
            yield slice(start, end)
            start = end
