"""The generator's two products over the vocabulary, in int8."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dialoflow.decoding.int8_graph import RUNTIME_OPS, Graph
from dialoflow.decoding.rounding import round_linear

_BLOCK = 32
_ROWS_AT_ONCE = 4096


class _Head:
    def __init__(self, graph: Graph, outputs: int, multiply: Callable[[str], str]) -> None:
        self._input, self._output = f"inputs{id(self)}", f"outputs{id(self)}"
        self._graph, self._outputs = graph, outputs
        self._part = graph.add_part(lambda: {self._output: multiply(graph.input(self._input))})

    @cached_property
    def _binding(self) -> Any:
        return self._graph.binding(self._part)

    def _product(self, rows: Tensor) -> Tensor:
        return self._graph.run(self._binding, {self._input: rows.numpy()}, self._output, len(rows), self._outputs)


class Int8TokenHead(_Head):
    """The large terms stay exact: that of the table's mean row, and that of the typical state.

    An input loses just as much of the typical state as it has, since those from a tied influence head have none.
    """

    def __init__(self, graph: Graph, table: Tensor, states: Tensor) -> None:
        mean_row = table.mean(0)
        layer = round_linear(table.T, None, states, less=mean_row[:, None])
        self._mean, self._gains = layer.mean, layer.gains
        to_share = layer.mean * layer.gains**2 / (layer.mean * layer.gains).square().sum().clamp(min=1e-20)
        self._to_terms = torch.stack([to_share, mean_row])
        self._terms = torch.stack([layer.at_mean, torch.ones(len(table))])
        super().__init__(graph, len(table), lambda inputs: graph.product(inputs, layer))

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        amounts = (rows[:, None] * self._to_terms).sum(2)  # Unlike a product, it adds in one order for any batch.
        logits = self._product((rows - amounts[:, :1] * self._mean) * self._gains)
        return logits.addmm_(amounts, self._terms).view(*inputs.shape[:-1], -1)


class Int8InfluenceHead(_Head):
    """With a scale for each block of weights and of inputs, which is slower and needs no sample of the inputs."""

    def __init__(self, graph: Graph, weight: Tensor, bias: Tensor) -> None:
        outputs, width = weight.shape
        levels, steps = [], []
        for part in weight.split(_ROWS_AT_ONCE):
            blocks = functional.pad(part, (0, -width % _BLOCK)).unflatten(1, (-1, _BLOCK))
            steps.append(blocks.abs().amax(2, keepdim=True).clamp(min=1e-20) / 127)
            levels.append((blocks / steps[-1]).round_().add_(128).to(torch.uint8))
        constants = torch.cat(levels), torch.cat(steps).flatten(1), "", "", bias
        settings: dict[str, Any] = {"K": width, "N": outputs, "bits": 8, "block_size": _BLOCK, "accuracy_level": 4}
        super().__init__(
            graph, outputs, lambda inputs: graph.add("MatMulNBits", inputs, *constants, domain=RUNTIME_OPS, **settings)
        )

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._product(inputs)
