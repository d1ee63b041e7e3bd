"""All of GPT-2's blocks as one part of an ONNX Runtime graph, which writes keys and values into torch's tensors."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy
import torch
from torch import Tensor
from transformers import Cache
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from dialoflow.decoding.int8_graph import RUNTIME_OPS, Graph, place_of
from dialoflow.decoding.rounding import Rounded
from dialoflow.decoding.shared_cache import SharedPromptCache
from modeling_dialoflow import Dialogues

_TANH_GELUS = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast")
# The operation, its attributes, and a bound below its results, if that is near 0.
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any], float | None]] = {
    **dict.fromkeys(_TANH_GELUS, ("FastGelu", {"domain": RUNTIME_OPS}, -0.171)),
    **dict.fromkeys(("silu", "swish"), ("QuickGelu", {"domain": RUNTIME_OPS, "alpha": 1.0}, -0.279)),
    "gelu": ("Gelu", {}, -0.171),
    "relu": ("Relu", {}, 0.0),
    "tanh": ("Tanh", {}, None),
}
_HIDDEN = -1e30  # Not infinite, as padding sees no key at all.
_TOKENS_AT_ONCE = 512  # More are no faster, and the runtime keeps the memory of its largest run.


class Int8Backbone:
    def __init__(self, graph: Graph, backbone: Any, blocks: Iterable[tuple[Any, list[Rounded]]]) -> None:
        config = backbone.config
        if config.activation_function not in _ACTIVATIONS:
            raise ValueError(f"int8 has no activation {config.activation_function!r}, only {', '.join(_ACTIVATIONS)}.")
        self._cache_names = [f"{part}{layer}" for layer in range(config.n_layer) for part in ("keys", "values")]

        def write() -> dict[str, str]:
            for name in ("hidden", "mask", *self._cache_names):
                graph.input(name)
            for name in ("spread", "pack", "keep"):
                graph.input(name, numpy.int64)
            for name in ("counts", "last_slots", "slots"):
                graph.input(name, numpy.int32)
            hidden, norm = "hidden", backbone.ln_f
            for number, (block, layers) in enumerate(blocks):
                hidden = _add_block(graph, hidden, block, layers, config, number)
            states = graph.add("LayerNormalization", hidden, norm.weight, norm.bias, epsilon=norm.eps)
            return {"states": states} | {f"new_{name}": f"written_{name}" for name in self._cache_names}

        self._graph, self._part = graph, graph.add_part(write)

    def read_prompts(self, backbone: Any, prompts: Dialogues, cache: SharedPromptCache) -> Tensor:
        """Fill the cache, and give the final states of `prompts.flow_tokens`."""
        buffers = [cache.add_buffer(block.attn, torch.empty(0)) for block in backbone.h]
        keep, order = prompts.flow_tokens.unique(return_inverse=True)
        starts, parts = list(accumulate(prompts.lengths, initial=0)), []
        for rows in _groups(prompts.lengths, spare=cache.max_new_tokens * cache.copies):
            tokens, counts = slice(starts[rows.start], starts[rows.stop]), numpy.array(prompts.lengths[rows])
            hidden = _embed(backbone, prompts.ids[tokens], prompts.positions[tokens], prompts.segments[tokens])
            kept = keep[(tokens.start <= keep) & (keep < tokens.stop)] - tokens.start
            binding = self._bound([part[rows] for buffer in buffers for part in buffer])
            parts.append(self._run(binding, _layout(counts, kept), hidden, _mask(prompts.present[rows], counts.max())))
        return torch.cat(parts)[order]

    def step(self, backbone: Any, tokens: Tensor, cache: SharedPromptCache) -> Tensor:
        """The final states of one more token a copy."""
        if cache.bound_step is None:
            binding = self._bound([part for buffer in cache.buffers for part in buffer])
            cache.bound_step = partial(self._run, binding, _layout(numpy.full(len(cache.prompts), cache.copies)))
        hidden = _embed(backbone, *cache.advance(tokens))
        return cache.bound_step(hidden, cache.mask.clamp(min=_HIDDEN))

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
        hidden = (inputs_embeds + backbone.wpe(position_ids)).flatten(0, 1)
        states = self._run(
            self._bound(caches), _layout(numpy.full(rows, length)), hidden, _mask(attention_mask, length)
        )
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=states.view(rows, length, width))

    def _bound(self, caches: Sequence[Tensor]) -> Any:
        binding = self._graph.binding(self._part)
        for name, cache in zip(self._cache_names, caches, strict=True):
            place = place_of(cache)
            binding.bind_input(name, *place)
            binding.bind_output(f"new_{name}", *place)
        return binding

    def _run(self, binding: Any, layout: dict[str, numpy.ndarray], hidden: Tensor, mask: Tensor) -> Tensor:
        """Each row's tokens take the last slots that `mask`, (rows, 1, most tokens, slots), covers."""
        slots = mask.shape[-1]
        ends = {"slots": numpy.int32(slots), "last_slots": numpy.full(len(mask), slots - 1, numpy.int32)}
        inputs = layout | ends | {"hidden": hidden.numpy(), "mask": mask.numpy()}
        return self._graph.run(binding, inputs, "states", len(layout["keep"]), hidden.shape[1])


def _embed(backbone: Any, ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
    return backbone.embed(ids, segments) + backbone.wpe(positions)


def _mask(present: Tensor, queries: int) -> Tensor:
    return torch.where(present[:, None, None].bool(), 0.0, _HIDDEN).expand(-1, 1, queries, -1)


def _groups(lengths: list[int], spare: int) -> Iterable[slice]:
    """Runs of prompts to read at once. The padding of their queries must fit the `spare` slots behind them."""
    start = 0
    for end in range(1, len(lengths) + 1):
        more = lengths[start : end + 1]
        if end == len(lengths) or len(more) * max(more) > _TOKENS_AT_ONCE or max(more) - min(more) > spare:
            yield slice(start, end)
            start = end


def _layout(counts: numpy.ndarray, keep: Tensor | None = None) -> dict[str, numpy.ndarray]:
    """Only attention sees the tokens in rows, padded on the right. All else has them packed."""
    present = numpy.arange(counts.max()) < counts[:, None]
    return {
        "counts": counts.astype(numpy.int32),
        "spread": present.cumsum().reshape(present.shape) - 1,
        "pack": numpy.argwhere(present),
        "keep": numpy.arange(counts.sum()) if keep is None else keep.numpy(),
    }


def _add_block(graph: Graph, hidden: str, block: Any, layers: list[Rounded], config: Any, number: int) -> str:
    def normed_product(inputs: str, norm: Any, layer: Rounded) -> str:
        affine = norm.weight * layer.gains, (norm.bias - layer.mean) * layer.gains
        return graph.product(graph.add("LayerNormalization", inputs, *affine, epsilon=norm.eps), layer)

    to_heads, from_heads, widen, narrow = layers
    caches = f"keys{number}", f"values{number}"
    projected = graph.add("Add", normed_product(hidden, block.ln_1, to_heads), to_heads.at_mean)
    inputs = [graph.add("Gather", projected, "spread"), "", "", *caches]
    inputs += ["last_slots", "slots", "", "", "", "mask", "", "", "", "", "", "counts"]
    mixed = graph.add(
        "GroupQueryAttention",
        *inputs,
        more_outputs=tuple(f"written_{name}" for name in caches),
        domain=RUNTIME_OPS,
        num_heads=config.n_head,
        kv_num_heads=config.n_head,
        scale=float(block.attn.scaling),
    )
    mixed = graph.add("GatherND", mixed, "pack")
    if number == config.n_layer - 1:
        hidden, mixed = graph.add("Gather", hidden, "keep"), graph.add("Gather", mixed, "keep")
    mixed = graph.product(graph.add("Mul", graph.add("Sub", mixed, from_heads.mean), from_heads.gains), from_heads)
    hidden = graph.add("Add", hidden, graph.add("Add", mixed, from_heads.at_mean))

    activation, settings, lowest = _ACTIVATIONS[config.activation_function]
    wide = [normed_product(hidden, block.ln_2, widen), widen.at_mean]
    wide = wide if activation == "FastGelu" else [graph.add("Add", *wide)]  # That one adds a bias on its way.
    change = graph.product(graph.add(activation, *wide, **settings), narrow, lowest)
    return graph.add("Add", hidden, graph.add("Add", change, narrow.at_mean))
