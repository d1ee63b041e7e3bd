"""Write an ONNX graph node by node, with products in integers, and run it in ONNX Runtime."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy
import onnxruntime
import torch
from onnx import GraphProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor

from dialoflow.decoding.rounding import BLOCK, Blocks, Rounded

RUNTIME_OPS = "com.microsoft"
_NEGATIVE_LEVELS = 24
_SMALLEST_FILED = 2**16  # Bytes of a constant that goes to a file.


class Graph:
    """Parts that run one at a time. They share a session, as the threads of several would fight for the cores.

    Large constants wait in temporary files, which the runtime reads one by one, so that no weight is held twice.
    """

    def __init__(self) -> None:
        self.names = (f"v{number}" for number in count())
        self.blanks: dict[str, numpy.ndarray] = {}  # For the inputs of the parts that do not run.
        self._proto = GraphProto(name="parts")
        self._folder = TemporaryDirectory(prefix="dialoflow-", ignore_cleanup_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def input(self, name: str, dtype: type = numpy.float32) -> str:
        self.blanks[name] = numpy.zeros(1, dtype)
        kind = helper.np_dtype_to_tensor_dtype(self.blanks[name].dtype)
        self._proto.input.append(helper.make_tensor_value_info(name, kind, None))
        return name

    def constant(self, value: Any) -> TensorProto:
        array, name = numpy.asarray(value.detach() if isinstance(value, Tensor) else value), next(self.names)
        if array.nbytes < _SMALLEST_FILED:
            return numpy_helper.from_array(array, name)
        array.tofile(Path(self._folder.name, name))
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, data_type=kind, dims=array.shape, data_location=TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value=name)
        return tensor

    def add_choice(self, switch: str, running: GraphProto, resting: GraphProto) -> list[str]:
        outputs = [next(self.names) for _ in running.output]
        self._proto.node.append(helper.make_node("If", [switch], outputs, then_branch=running, else_branch=resting))
        self._proto.output.extend(_floats(outputs))
        return outputs

    def open(self, threads: int) -> None:
        versions = [helper.make_opsetid("", 24), helper.make_opsetid(RUNTIME_OPS, 1)]
        path = Path(self._folder.name, "graph.onnx")
        path.write_bytes(helper.make_model(self._proto, ir_version=11, opset_imports=versions).SerializeToString())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # Plans for each new number of rows cost more than they save.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        del self._proto


class Part:
    """Nodes that run together."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._proto = graph, GraphProto(name="part")

    def add(self, operation: str, *inputs: Any, more_outputs: Iterable[str] = (), **attributes: Any) -> str:
        """Append a node and give its first output's name. An input is such a name, or a constant."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self._proto.initializer.append(self._graph.constant(value))
            names.append(value if isinstance(value, str) else self._proto.initializer[-1].name)
        output = next(self._graph.names)
        self._proto.node.append(helper.make_node(operation, names, [output, *more_outputs], **attributes))
        return output

    def product(self, inputs: str, layer: Rounded, lowest: float | None = None) -> str:
        """`inputs @ levels * steps`. Where no input is below `lowest`, most of their levels go to the positive ones.

        Each row has a scale of its own, so that a reply does not depend on its batch.
        """
        if lowest is None:
            zero_level, largest = 128, self.add("ReduceMax", self.add("Abs", inputs), [-1])
        else:
            zero_level = _NEGATIVE_LEVELS
            least = numpy.float32(-lowest * (255 - zero_level) / zero_level)
            largest = self.add("Max", self.add("ReduceMax", inputs, [-1]), least)
        step, zero = numpy.float32(1 / (255 - zero_level)), numpy.uint8(zero_level)
        rounded = self.add("QuantizeLinear", self.add("Div", inputs, largest), step, zero)
        product = self.add("MatMulIntegerToFloat", rounded, layer.levels, step, layer.steps, zero, domain=RUNTIME_OPS)
        return self.add("Mul", product, largest)  # This also zeroes whatever 0 / 0 was rounded to.

    def block_product(self, inputs: str, layer: Blocks, bias: Tensor | None = None) -> str:
        """The runtime rounds the inputs by blocks too. For many rows it is half as fast as `product`."""
        constants = layer.levels, layer.steps, layer.zeros, *(() if bias is None else ("", bias))
        shape: dict[str, Any] = {"K": layer.width, "N": len(layer.levels), "bits": layer.bits, "block_size": BLOCK}
        return self.add("MatMulNBits", inputs, *constants, domain=RUNTIME_OPS, accuracy_level=4, **shape)

    def finish(self, result: str, written: dict[str, str] | None = None) -> None:
        """`written` maps the inputs that the part changes in place to the nodes' outputs that hold them then."""
        written, resting = written or {}, Part(self._graph)
        self._proto.output.extend(_floats([result, *written.values()]))
        resting._proto.output.extend(_floats([resting.add("Identity", numpy.float32(0)) for _ in self._proto.output]))
        self._switch = self._graph.input(next(self._graph.names), numpy.bool)
        self._result, *outputs = self._graph.add_choice(self._switch, self._proto, resting._proto)
        self._written = list(zip(written, outputs, strict=True))
        del self._proto

    def binding(self, written: Iterable[Tensor] = ()) -> onnxruntime.IOBinding:
        """For any number of runs, which the tensors must outlive."""
        binding = self._graph.session.io_binding()
        for name, value in (self._graph.blanks | {self._switch: numpy.ones(1, bool)}).items():
            binding.bind_cpu_input(name, value)
        for (before, after), place in zip(self._written, map(_place_of, written), strict=True):
            binding.bind_input(before, *place)
            binding.bind_output(after, *place)
        return binding

    def run(self, binding: onnxruntime.IOBinding, inputs: dict[str, Any], *shape: int) -> Tensor:
        arrays = {name: numpy.asarray(value, order="C") for name, value in inputs.items()}
        for name, array in arrays.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output(self._result, *_place_of(result := torch.empty(shape, dtype=torch.float32)))
        self._graph.session.run_with_iobinding(binding)
        return result


def _place_of(tensor: Tensor) -> tuple[Any, ...]:
    assert tensor.is_contiguous() and tensor.is_cpu and tensor.dtype == torch.float32
    return "cpu", 0, numpy.float32, tuple(tensor.shape), tensor.data_ptr()


def _floats(names: Iterable[str]) -> list[ValueInfoProto]:
    return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
