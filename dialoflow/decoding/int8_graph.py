"""Write an ONNX graph node by node, with products in int8, and open it in ONNX Runtime."""

from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy
import onnxruntime
import torch
from onnx import GraphProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data
from torch import Tensor

from dialoflow.decoding.rounding import Rounded

RUNTIME_OPS = "com.microsoft"
_NEGATIVE_LEVELS = 24
_SMALLEST_FILED = 2**16  # Bytes of a constant that goes to a file.


class Graph:
    """Parts that run one at a time. They share a session, as the threads of several would fight for the cores.

    Large constants wait in temporary files, which the runtime reads one by one, so that no weight is held twice.
    """

    def __init__(self) -> None:
        self._graph = self._whole = GraphProto(name="int8")
        self._names = (f"v{number}" for number in count())
        self._blanks: dict[str, numpy.ndarray] = {}  # For the inputs of the parts that do not run.
        self._folder = TemporaryDirectory(prefix="dialoflow-", ignore_cleanup_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def input(self, name: str, dtype: type = numpy.float32) -> str:
        self._blanks[name] = numpy.zeros(1, dtype)
        kind = helper.np_dtype_to_tensor_dtype(self._blanks[name].dtype)
        self._whole.input.append(helper.make_tensor_value_info(name, kind, None))
        return name

    def add_part(self, write: Callable[[], dict[str, str]]) -> str:
        """Give the name of a new part. `write` adds its nodes, and maps its outputs' public names to their nodes'."""
        switch = self.input(next(self._names), numpy.bool)
        self._graph = running = GraphProto(name="running")
        outputs = write()
        running.output.extend(_floats(outputs.values()))
        self._graph = resting = GraphProto(name="resting")
        resting.output.extend(_floats([self.add("Identity", numpy.float32(0)) for _ in outputs]))
        self._graph = self._whole
        self._graph.node.append(helper.make_node("If", [switch], outputs, then_branch=running, else_branch=resting))
        self._graph.output.extend(_floats(outputs))
        return switch

    def add(self, operation: str, *inputs: Any, more_outputs: tuple[str, ...] = (), **attributes: Any) -> str:
        """Append a node and give its first output's name. An input is such a name, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = next(self._names)
        self._graph.node.append(helper.make_node(operation, names, [output, *more_outputs], **attributes))
        return output

    def product(self, even: str, layer: Rounded, lowest: float | None = None) -> str:
        """`even @ levels * steps`, of inputs that have lost their mean and had their gains.

        Each row has a scale of its own, so that a reply does not depend on its batch. Where no input is below
        `lowest`, most levels go to the positive ones.
        """
        if lowest is None:
            zero_level, largest = 128, self.add("ReduceMax", self.add("Abs", even), [-1])
        else:
            zero_level = _NEGATIVE_LEVELS
            least = numpy.float32(-lowest * (255 - zero_level) / zero_level)
            largest = self.add("Max", self.add("ReduceMax", even, [-1]), least)
        step, zero = numpy.float32(1 / (255 - zero_level)), numpy.uint8(zero_level)
        rounded = self.add("QuantizeLinear", self.add("Div", even, largest), step, zero)
        product = self.add("MatMulIntegerToFloat", rounded, layer.levels, step, layer.steps, zero, domain=RUNTIME_OPS)
        return self.add("Mul", product, largest)  # This also zeroes whatever 0 / 0 was rounded to.

    def open(self, threads: int) -> None:
        versions = [helper.make_opsetid("", 24), helper.make_opsetid(RUNTIME_OPS, 1)]
        path = Path(self._folder.name, "graph.onnx")
        path.write_bytes(helper.make_model(self._graph, ir_version=11, opset_imports=versions).SerializeToString())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # Plans for each new number of rows cost more than they save.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._graph = self._whole = GraphProto()

    def binding(self, part: str) -> onnxruntime.IOBinding:
        """Where the inputs and outputs of a part's runs are. `run` adds those that change."""
        binding = self._session.io_binding()
        for name, value in (self._blanks | {part: numpy.ones(1, bool)}).items():
            binding.bind_cpu_input(name, value)
        return binding

    def run(self, binding: onnxruntime.IOBinding, inputs: dict[str, Any], output: str, *shape: int) -> Tensor:
        arrays = {name: numpy.asarray(value, order="C") for name, value in inputs.items()}
        for name, array in arrays.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output(output, *place_of(result := torch.empty(shape, dtype=torch.float32)))
        self._session.run_with_iobinding(binding)
        return result

    def _constant(self, value: Any) -> str:
        array, name = numpy.asarray(value.detach() if isinstance(value, Tensor) else value), next(self._names)
        if array.nbytes < _SMALLEST_FILED:
            tensor = numpy_helper.from_array(array, name)
        else:
            array.tofile(Path(self._folder.name, name))
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = TensorProto(name=name, data_type=kind, dims=array.shape, raw_data=b"")
            set_external_data(tensor, name)
            tensor.ClearField("raw_data")
        self._graph.initializer.append(tensor)
        return name


def place_of(tensor: Tensor) -> tuple[Any, ...]:
    """A float tensor, as a binding takes it. It must outlive the runs."""
    assert tensor.is_contiguous()
    return "cpu", 0, numpy.float32, tuple(tensor.shape), tensor.data_ptr()


def _floats(names: Iterable[str]) -> list[ValueInfoProto]:
    return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
