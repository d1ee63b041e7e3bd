"""GPT-2's blocks as nodes of a graph. The tests hold them against the blocks in torch.

torch's exporter would take longer than most commands, and would not find attention that writes to a cache in place.
"""

from typing import Any

import numpy

from dialoflow.decoding.graph import RUNTIME_OPS, Graph, Part
from dialoflow.decoding.rounding import Rounded, in_four_bits

# The operation, its attributes, and a bound below its results, if that is near 0.
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any], float | None]] = {
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), ("FastGelu", {"domain": RUNTIME_OPS}, -0.171)),
    **dict.fromkeys(("silu", "swish"), ("QuickGelu", {"domain": RUNTIME_OPS, "alpha": 1.0}, -0.279)),
    "gelu": ("Gelu", {}, -0.171),
    "relu": ("Relu", {}, 0.0),
    "tanh": ("Tanh", {}, None),
}


def add_inputs(graph: Graph, layers: int) -> None:
    """Only attention sees the tokens in rows, padded on the right. All else has them packed."""
    for name in ("hidden", "mask", *(f"{part}{layer}" for layer in range(layers) for part in ("keys", "values"))):
        graph.input(name)
    for name in ("spread", "pack", "keep"):
        graph.input(name, numpy.int64)
    for name in ("counts", "last_slots", "slots"):
        graph.input(name, numpy.int32)


class BlocksPart(Part):
    """From embedded tokens to the final states of those to `keep`."""

    def __init__(self, graph: Graph, config: Any, bits: int) -> None:
        if config.activation_function not in _ACTIVATIONS:
            known = ", ".join(_ACTIVATIONS)
            raise ValueError(f"Quantised replies have no activation {config.activation_function!r}, only {known}.")
        super().__init__(graph)
        self._config, self._bits, self._hidden = config, bits, "hidden"
        self._caches: dict[str, str] = {}

    def add_block(self, number: int, block: Any, layers: list[Rounded]) -> None:
        to_heads, from_heads, widen, narrow = layers
        hidden = self._hidden
        mixed = self._attend(number, block.attn, self._linear(self._normed(hidden, block.ln_1, to_heads), to_heads))
        if number == self._config.n_layer - 1:
            hidden, mixed = self.add("Gather", hidden, "keep"), self.add("Gather", mixed, "keep")
        mixed = self.add("Mul", self.add("Sub", mixed, from_heads.mean), from_heads.gains)
        hidden = self.add("Add", hidden, self._linear(mixed, from_heads))

        activation, settings, lowest = _ACTIVATIONS[self._config.activation_function]
        normed = self._normed(hidden, block.ln_2, widen)
        if activation == "FastGelu" and self._bits == 8:  # It adds the bias on its way.
            wide = self.add(activation, self.product(normed, widen), widen.at_mean, **settings)
        else:
            wide = self.add(activation, self._linear(normed, widen), **settings)
        self._hidden = self.add("Add", hidden, self._linear(wide, narrow, lowest))

    def add_final_norm(self, norm: Any) -> None:
        self.finish(
            self.add("LayerNormalization", self._hidden, norm.weight, norm.bias, epsilon=norm.eps), self._caches
        )

    def _normed(self, inputs: str, norm: Any, layer: Rounded) -> str:
        affine = norm.weight * layer.gains, (norm.bias - layer.mean) * layer.gains
        return self.add("LayerNormalization", inputs, *affine, epsilon=norm.eps)

    def _linear(self, inputs: str, layer: Rounded, lowest: float | None = None) -> str:
        if self._bits == 8:
            return self.add("Add", self.product(inputs, layer, lowest), layer.at_mean)
        blocks = in_four_bits(layer)
        return self.block_product(inputs, blocks, layer.at_mean + blocks.lost)

    def _attend(self, number: int, attention: Any, projected: str) -> str:
        caches = {name: next(self._graph.names) for name in (f"keys{number}", f"values{number}")}
        self._caches |= caches
        inputs = [self.add("Gather", projected, "spread"), "", "", *caches, "last_slots", "slots"]
        mixed = self.add(
            "GroupQueryAttention",
            *(*inputs, "", "", "", "mask", "", "", "", "", "", "counts"),
            more_outputs=caches.values(),
            domain=RUNTIME_OPS,
            num_heads=attention.num_heads,
            kv_num_heads=attention.num_heads,
            scale=float(attention.scaling),
        )
        return self.add("GatherND", mixed, "pack")
