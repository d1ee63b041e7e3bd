"""The generator's two products over the vocabulary, as parts of a graph."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from dialoflow.decoding.graph import Graph, Part
from dialoflow.decoding.graph_backbone import GraphBackbone
from dialoflow.decoding.processors import best_of
from dialoflow.decoding.rounding import in_four_bits, round_blocks, round_linear

_SHORTLIST = 32


class _Product(Part):
    def __init__(self, graph: Graph, outputs: int, multiply: Callable[[Part, str], str]) -> None:
        super().__init__(graph)
        self._input, self._outputs = graph.input(next(graph.names)), outputs
        self.finish(multiply(self, self._input))

    @cached_property
    def _binding(self) -> Any:
        return self.binding()

    def __call__(self, rows: Tensor) -> Tensor:
        return self.run(self._binding, {self._input: rows.numpy()}, len(rows), self._outputs)


def influence_head(graph: Graph, head: nn.Linear) -> Callable[[Tensor], Tensor]:
    """By blocks, which need no sample of the inputs."""
    blocks = round_blocks(head.weight, bits=8)
    return _Product(graph, len(head.weight), lambda part, inputs: part.block_product(inputs, blocks, head.bias))


class GraphTokenHead:
    """The large terms stay exact: that of the table's mean row, and that of the typical state.

    An input loses just as much of the typical state as it has, since those from a tied influence head have none.
    After a pass of the backbone in 4 bits it uses 4 bits too, and then works out the likeliest tokens exactly.
    """

    def __init__(self, graph: Graph, table: Tensor, states: Tensor, backbone: GraphBackbone) -> None:
        self._table, self._backbone, mean_row = table.detach(), backbone, table.mean(0)
        layer = round_linear(table.T, None, states, less=mean_row[:, None])
        self._gains, self._typical = layer.gains, layer.mean * layer.gains
        to_share = self._typical * layer.gains / self._typical.square().sum().clamp(min=1e-20)
        self._to_terms = torch.stack([to_share, mean_row])
        self._terms = torch.stack([layer.at_mean, torch.ones(len(table))])
        self._products = {8: _Product(graph, len(table), lambda part, inputs: part.product(inputs, layer))}
        if 4 in backbone.parts:
            blocks = in_four_bits(layer)
            self._products[4] = _Product(graph, len(table), lambda part, inputs: part.block_product(inputs, blocks))

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        amounts = (rows[:, None] * self._to_terms).sum(2)  # Unlike a product, it adds in one order for any batch.
        even = (rows * self._gains).addcmul_(amounts[:, :1], self._typical, value=-1)
        logits = self._products[self._backbone.last_bits](even).addmm_(amounts, self._terms)
        if self._backbone.last_bits == 4:
            tokens = best_of(logits, min(_SHORTLIST, len(self._table)))[1]
            logits.scatter_(1, tokens, (nn.functional.embedding(tokens, self._table) * rows[:, None]).sum(2))
        return logits.view(*inputs.shape[:-1], -1)
