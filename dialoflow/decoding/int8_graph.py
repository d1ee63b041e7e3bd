"""Linear layers in int8, as one ONNX Runtime session."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy
import onnxruntime
import torch
from onnx import GraphProto, TensorProto, helper, numpy_helper
from torch import Tensor

_RUNTIME_OPS = "com.microsoft"


@dataclass
class Linear:
    """`inputs @ weight + bias`. `sample` holds typical inputs, one a row."""

    weight: Tensor
    bias: Tensor | None
    sample: Tensor


def _largest_weight() -> int:
    """Without VNNI, x86 adds two products in 16 bits, which weights of 8 bits would overflow."""
    capabilities = torch.cpu.get_capabilities()
    has_vnni = capabilities.get("avx512_vnni") or capabilities.get("avx_vnni")
    return 63 if capabilities.get("architecture") == "x86_64" and not has_vnni else 127


class _Builder:
    """Fills one graph in place. Names are drawn from `names`, which the graphs around it share."""

    def __init__(self, graph: GraphProto, names: Iterator[str]) -> None:
        self.graph, self.names = graph, names

    def add(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node and give its output's name. An input is such a name, or a constant."""
        names = [value if isinstance(value, str) else next(self.names) for value in inputs]
        for value, name in zip(inputs, names, strict=True):
            if not isinstance(value, str):
                self.graph.initializer.append(numpy_helper.from_array(numpy.asarray(value), name))
        self.graph.node.append(helper.make_node(operation, names, [output := next(self.names)], **attributes))
        return output

    def linear(self, inputs: str, layer: Linear) -> str:
        # A few inputs of GPT-2's layers are a hundred times the rest, and would take all the levels. So each loses
        # its mean to the bias and shares its range with its weights (SmoothQuant, Xiao et al. 2023).
        mean = layer.sample.mean(0)
        ranges = layer.sample.std(0) / layer.weight.norm(dim=1).clamp(min=1e-8)
        factors = ranges.clamp(min=max(float(ranges.median()), 1e-8)).sqrt()
        bias = mean @ layer.weight + (0 if layer.bias is None else layer.bias)
        weight = layer.weight * factors[:, None]
        steps = weight.abs().amax(0).clamp(min=1e-20) / _largest_weight()
        levels = weight.div_(steps).round_().to(torch.int8)

        step, zero_level = numpy.float32(1 / 127), numpy.uint8(128)
        even = self.add("Mul", self.add("Sub", inputs, mean), 1 / factors)
        # A scale for each row, so that a reply does not depend on its batch.
        largest = self.add("Max", self.add("ReduceMax", self.add("Abs", even), axes=[1]), numpy.float32(1e-20))
        rounded = self.add("QuantizeLinear", self.add("Div", even, largest), step, zero_level)
        product = self.add("MatMulIntegerToFloat", rounded, levels, step, steps, zero_level, domain=_RUNTIME_OPS)
        return self.add("Add", self.add("Mul", product, largest), bias)

    def choose(self, chains: Sequence[Sequence[Linear]], first: int) -> None:
        """Have the graph give the output of the chain that `choice` numbers. These chains count from `first`."""
        if len(chains) == 1:
            output = self.linear("inputs", chains[0][0])
            for layer in chains[0][1:]:
                output = self.linear(self.add("FastGelu", output, domain=_RUNTIME_OPS), layer)
        else:
            half = len(chains) // 2
            is_lower = self.add("Less", "choice", numpy.int64(first + half))
            output = self.add("If", is_lower, then_branch=GraphProto(), else_branch=GraphProto())
            branches = {branch.name: _Builder(branch.g, self.names) for branch in self.graph.node[-1].attribute}
            branches["then_branch"].choose(chains[:half], first)
            branches["else_branch"].choose(chains[half:], first + half)
        self.graph.name = output
        self.graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))


class Int8Chains:
    """Chains of linear layers with a tanh GELU between them.

    They are branches of one graph: a session for each would bring its own threads, which would fight for the cores.
    """

    def __init__(self, chains: Sequence[Sequence[Linear]], threads: int) -> None:
        inputs = [
            helper.make_tensor_value_info("inputs", TensorProto.FLOAT, [None, None]),
            helper.make_tensor_value_info("choice", TensorProto.INT64, []),
        ]
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME_OPS, 1)]
        model = helper.make_model(GraphProto(input=inputs), ir_version=9, opset_imports=versions)
        _Builder(model.graph, (f"v{number}" for number in count())).choose(chains, 0)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # Plans for each new number of rows cost more than they save.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def __call__(self, choice: int, inputs: Tensor) -> Tensor:
        rows = inputs.numpy().reshape(-1, inputs.shape[-1])
        (outputs,) = self._session.run(None, {"inputs": rows, "choice": numpy.array(choice, dtype=numpy.int64)})
        return torch.from_numpy(outputs.reshape(*inputs.shape[:-1], -1))
